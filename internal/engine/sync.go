package engine

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/duckwatch/duckwatch/internal/kubeapi"
	"github.com/duckwatch/duckwatch/internal/shape"
)

var errNoEndBookmark = errors.New("the stream of initial events had no end bookmark")

// A snapshot is a consistent read, and the open watch that goes on from it.
type snapshot struct {
	objects store
	version string
	stream  kubeapi.Stream
}

// sync reads the watch's state and installs it. It does so only with the watch
// open, so a right to list alone never passes for a live cache.
func (r *runner) sync(ctx context.Context) (kubeapi.Stream, error) {
	w, start := r.watch, time.Now()
	w.report(ctx, w.syncing)
	s, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	r.engine.metrics.Synced(ctx, r.target.Scope.Width(), time.Since(start))
	w.report(ctx, func() { w.synced(s.objects, s.version) })
	if r.denied && r.spread {
		r.engine.prober.granted(r.target)
	}
	r.objects, r.version, r.denied, r.interrupted = s.objects, s.version, false, false
	return s.stream, nil
}

func (r *runner) read(ctx context.Context) (snapshot, error) {
	resource := r.target.Resource.GroupResource()
	var refusal error
	// A probe always starts with the stream: a 403 comes before any refusal, and
	// is far cheaper than a LIST.
	if r.denied || r.engine.streaming.worthTrying(resource) {
		s, err := r.stream(ctx)
		if !refusesStreaming(err) {
			return s, err
		}
		refusal = err
	}

	s, err := r.page(ctx)
	if err != nil {
		return s, err
	}
	r.engine.metrics.Fallbacks.Add(1)
	// Only a LIST that works shows that streaming was at fault.
	if refusal != nil && r.engine.streaming.refused(resource) {
		r.engine.config.Logger.Warnw("Falling back to a paged LIST: the server does not stream the initial state",
			"resource", resource.String(), "cause", refusal.Error())
	}
	return s, nil
}

// refusesStreaming tells a server that cannot stream from one that is busy or
// down, for which a LIST would be no cure.
func refusesStreaming(err error) bool {
	switch statusCode(err) {
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError, http.StatusNotImplemented:
		return true
	}
	return errors.Is(err, errNoEndBookmark)
}

func (r *runner) stream(ctx context.Context) (snapshot, error) {
	// The stream outlives this call, and ends with the attempt's context.
	ctx, cancel := context.WithCancelCause(ctx)
	stream, err := r.open(ctx, kubeapi.WatchOptions{Initial: true})
	if err != nil {
		cancel(nil)
		return snapshot{}, err
	}
	timeout := r.engine.config.StallTimeout
	stall := time.AfterFunc(timeout, func() { cancel(errNoEndBookmark) })
	defer stall.Stop()

	objects := store{}
	for {
		event, err := stream.Next()
		switch {
		case err != nil:
			_ = stream.Close()
			if errors.Is(err, io.EOF) || errors.Is(context.Cause(ctx), errNoEndBookmark) {
				err = errNoEndBookmark
			}
			return snapshot{}, err
		case event.InitialEventsEnd:
			return snapshot{objects, event.Object.ResourceVersion, stream}, nil
		case event.Type == apiwatch.Added:
			stall.Reset(timeout)
			r.keep(objects, event.Object)
		case event.Type == apiwatch.Modified:
			r.keep(objects, event.Object)
		case event.Type == apiwatch.Deleted:
			objects.remove(event.Object.Namespace, event.Object.Name)
		}
	}
}

func (r *runner) page(ctx context.Context) (snapshot, error) {
	objects := store{}
	r.verb = "list"
	version, err := r.engine.server.List(ctx, r.target, func(o *shape.Object) { r.keep(objects, o) })
	if err != nil {
		return snapshot{}, err
	}
	stream, err := r.open(ctx, kubeapi.WatchOptions{ResourceVersion: version})
	return snapshot{objects, version, stream}, err
}

// keep shares an unchanged object with the previous cache, so that a relist
// does not hold everything twice.
func (r *runner) keep(objects store, o *shape.Object) {
	old := r.objects.get(o.Namespace, o.Name)
	if old != nil && old.UID == o.UID && old.ResourceVersion == o.ResourceVersion && r.target.Shape.Same(old, o) {
		o = old
	}
	objects.put(o)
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

// refused records a refusal, and reports whether it is the resource's first.
func (s *streamingSupport) refused(resource schema.GroupResource) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.refusals[resource]
	if s.refusals == nil {
		s.refusals = map[schema.GroupResource]time.Time{}
	}
	s.refusals[resource] = time.Now()
	return !known
}
