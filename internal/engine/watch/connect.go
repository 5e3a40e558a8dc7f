package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"go.uber.org/zap/zapcore"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// connect returns an open watch that goes on from w.version.
func (w *Watch) connect(ctx context.Context, lifetime time.Duration) (kubeapi.Stream, error) {
	if w.mustVerify && w.version != "" {
		if err := w.verify(ctx); err != nil {
			return nil, err
		}
	}
	w.mustVerify = false
	switch {
	case w.version != "":
	case !w.spec.Wide:
		return w.sync(ctx, lifetime)
	default:
		if err := w.begin(ctx); err != nil {
			return nil, err
		}
	}
	return w.resume(ctx, w.version, lifetime)
}

func (w *Watch) target(verb string, format shape.Format) kubeapi.Target {
	w.verb, w.format = verb, format
	return kubeapi.Target{Resource: w.spec.Resource, Scope: w.spec.Scope, Fields: w.spec.Fields, Format: format, AnyDepth: w.anyDepth}
}

// current asks for the server's version, by a consistent read of one object's
// metadata.
func (w *Watch) current(ctx context.Context) (string, error) {
	check, start := w.sink.Check(), time.Now()
	meta, err := w.shared.Server.List(ctx, w.target("list", shape.OnlyMetadata), kubeapi.ListOptions{Limit: 1}, func(*shape.Raw) error { return nil })
	if err != nil {
		return "", err
	}
	w.listTook = time.Since(start)
	return meta.ResourceVersion, check(meta)
}

// verify lets the sink see whether the server has gone back in time. The initial
// state of a narrow watch shows that too, and for one name costs no more.
func (w *Watch) verify(ctx context.Context) error {
	if w.spec.Scope.Name == "" {
		if _, err := w.current(ctx); w.spec.Wide || !kubeapi.Denied(err) {
			return err
		}
	}
	w.version = ""
	return nil
}

// begin finds where a wide watch starts. It asks the server even when the sink
// knows, because fills will need the right to list, and this shows it.
func (w *Watch) begin(ctx context.Context) error {
	start := time.Now()
	version, err := w.current(ctx)
	if err != nil {
		return err
	}
	if !w.historyLost {
		version = cmp.Or(w.sink.Known(), version)
	}
	w.began(ctx, version, start)
	return nil
}

func (w *Watch) began(ctx context.Context, version string, start time.Time) {
	w.version = version
	w.state.began()
	w.shared.Metrics.Synced(ctx, w.spec.Scope.Width(), time.Since(start))
}

var errNoEndBookmark = errors.New("the stream of initial events had no end bookmark")

// sync reads a narrow watch's initial state.
func (w *Watch) sync(ctx context.Context, lifetime time.Duration) (kubeapi.Stream, error) {
	page := func(ctx context.Context, initial Initial) (kubeapi.Stream, string, error) {
		return w.page(ctx, initial, lifetime)
	}
	resource := w.spec.Resource.GroupResource()
	// A probe always starts with the stream: a 403 comes before any refusal, and is
	// far cheaper than a LIST.
	if !w.spec.Probe && !w.shared.streaming.worthTrying(resource) {
		// A role with watch alone has only the stream to hope for.
		if stream, err := w.readInitial(ctx, page); !w.listDenied(err) {
			return stream, err
		}
	}
	stream, refusal := w.readInitial(ctx, w.stream)
	if refusal == nil {
		w.state.connected(ctx, w.version) // the end bookmark is proof enough
	}
	if !refusesStreaming(refusal) {
		return stream, refusal
	}

	stream, err := w.readInitial(ctx, page)
	switch {
	case w.listDenied(err) && (errors.Is(refusal, errNoEndBookmark) || kubeapi.Code(refusal) >= http.StatusInternalServerError && kubeapi.Code(refusal) != http.StatusNotImplemented):
		// The stream may well work the next time, and then no right is missing.
		return nil, fmt.Errorf("%w, and a LIST is forbidden", refusal)
	case err == nil && w.shared.streaming.noteRefusal(resource):
		// Only a LIST that works shows that streaming was at fault.
		level := zapcore.WarnLevel
		if kubeapi.Code(refusal) == http.StatusUnprocessableEntity {
			level = zapcore.InfoLevel // the feature is off, as it is by default before 1.34
		}
		w.shared.Logger.Logw(level, "Falling back to a paged LIST: the server does not stream the initial state",
			"resource", resource.String(), "cause", refusal.Error())
	}
	return stream, err
}

func (w *Watch) listDenied(err error) bool {
	return w.verb == "list" && kubeapi.Code(err) == http.StatusForbidden
}

// readInitial finishes the read only with the watch open, so that a right to list
// alone never passes for a live cache.
func (w *Watch) readInitial(ctx context.Context, read func(context.Context, Initial) (kubeapi.Stream, string, error)) (kubeapi.Stream, error) {
	start, initial := time.Now(), w.sink.Initial(ctx)
	defer initial.Close()
	stream, version, err := read(ctx, initial)
	if err != nil {
		return nil, err
	}
	if err := initial.Finish(version); err != nil {
		_ = stream.Close()
		return nil, err
	}
	w.began(ctx, version, start)
	return stream, nil
}

// refusesStreaming tells a server that cannot stream from one that is busy or
// down, for which a LIST would be no cure.
func refusesStreaming(err error) bool {
	switch kubeapi.Code(err) {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError, http.StatusNotImplemented:
		return true
	case http.StatusGatewayTimeout: // its cache cannot catch up with etcd, which a LIST can read instead
		return true
	}
	return errors.Is(err, errNoEndBookmark)
}

func (w *Watch) stream(ctx context.Context, initial Initial) (kubeapi.Stream, string, error) {
	// The stream outlives this call, and ends with the attempt's context.
	ctx, cancel := context.WithCancelCause(ctx)
	stream, err := w.shared.Server.Watch(ctx, w.target("watch", w.sink.Format()), kubeapi.WatchOptions{Initial: true})
	if err != nil {
		cancel(nil)
		return nil, "", err
	}
	stall := time.AfterFunc(w.shared.StallTimeout, func() { cancel(errNoEndBookmark) })
	defer stall.Stop()

	for err == nil {
		var event shape.Event
		switch event, err = stream.Next(); {
		case event.InitialEventsEnd && err == nil:
			return stream, event.Version, nil
		case event.Type == apiwatch.Added:
			stall.Stop() // the time that the sink takes is not the server's
			err = initial.Add(event.Raw)
			stall.Reset(w.shared.StallTimeout)
		case event.Type == apiwatch.Modified:
			err = initial.Add(event.Raw)
		case event.Type == apiwatch.Deleted:
			initial.Remove(event.Raw)
		}
	}
	_ = stream.Close()
	if errors.Is(err, io.EOF) || errors.Is(context.Cause(ctx), errNoEndBookmark) {
		err = errNoEndBookmark
	}
	return nil, "", err
}

func (w *Watch) page(ctx context.Context, initial Initial, lifetime time.Duration) (kubeapi.Stream, string, error) {
	start := time.Now()
	version, err := kubeapi.ListAll(ctx, w.shared.Server, w.target("list", w.sink.Format()), "", initial.Add)
	if err != nil {
		return nil, "", err
	}
	w.listTook = time.Since(start)
	stream, err := w.resume(ctx, version, lifetime)
	if err == nil {
		w.shared.Metrics.Fallbacks.Add(1)
	}
	return stream, version, err
}

// streamingRetry is how long a refusal to stream is believed.
const streamingRetry = 10 * time.Minute

// streamingSupport remembers the resources whose server refused to stream.
type streamingSupport struct {
	mu       sync.Mutex
	refusals map[schema.GroupResource]time.Time
}

func (s *streamingSupport) worthTrying(resource schema.GroupResource) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, refused := s.refusals[resource]
	return !refused || time.Since(last) > streamingRetry
}

// noteRefusal reports whether it is the resource's first.
func (s *streamingSupport) noteRefusal(resource schema.GroupResource) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.refusals[resource]
	if s.refusals == nil {
		s.refusals = map[schema.GroupResource]time.Time{}
	}
	s.refusals[resource] = time.Now()
	return !known
}
