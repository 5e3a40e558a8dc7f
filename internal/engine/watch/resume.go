package watch

import (
	"context"
	"time"

	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// Some gateways send no header until a response has a body, so a watch with nothing to say seems
// never to open. A refusal does have a body. So a watch counts as open once it has gone unrefused
// for four times as long as the last LIST took, within these bounds.
const minQuiet, maxQuiet = 250 * time.Millisecond, time.Second

// A resumption is a watch from a version, whose request may have no answer yet.
type resumption struct {
	began time.Time
	// answered is closed once the rest is set.
	answered chan struct{}
	stream   kubeapi.Stream
	err      error
}

// resume opens a watch that goes on from a version. It asks the server to end it, since even a
// gateway that holds headers back then answers, and only a watch that hangs does not.
func (w *Watch) resume(ctx context.Context, version string, lifetime time.Duration) (kubeapi.Stream, error) {
	target := w.target("watch", w.sink.Format())
	opts := kubeapi.WatchOptions{ResourceVersion: version, Timeout: timeoutOf(lifetime), NoBookmarks: w.spec.NoBookmarks}
	r := &resumption{began: time.Now(), answered: make(chan struct{})}
	go func() {
		defer close(r.answered)
		r.stream, r.err = w.shared.Server.Watch(ctx, target, opts)
	}()

	ticker := time.NewTicker(w.quiet())
	defer ticker.Stop()
	for {
		select {
		case <-r.answered:
			if r.err != nil {
				return nil, r.err
			}
			return r, nil
		case <-ticker.C:
			if hangs := w.shared.Hangs; hangs == nil || !hangs(target.Resource.GroupResource()) {
				return r, nil
			}
		}
	}
}

// quiet returns how long a request must go unrefused to count as open. It is longer where a refusal
// is likely, or a server that is slow to give one would pass for healthy again and again.
func (w *Watch) quiet() time.Duration {
	quiet, s := min(max(4*w.listTook, minQuiet), maxQuiet), w.shared
	switch state := w.state.current(); {
	case state == Pending && w.spec.Probe && w.spec.Wide:
		return max(quiet, s.Patience())
	case state != Pending && w.refused:
		return max(quiet, min(s.Patience(), s.StalenessBound/4), 2*w.slowestRefusal)
	}
	return quiet
}

// noteFailure takes the error of a request that began at start, and never opened a watch. One that
// found no server needs no doubt, since the watch then begins again with a read.
func (w *Watch) noteFailure(err error, start time.Time) {
	if w.refused = !kubeapi.Unreachable(err); w.refused {
		w.slowestRefusal = max(w.slowestRefusal, time.Since(start))
	}
}

// timeoutOf returns what the server is told of a lifetime, which it takes in whole seconds.
func timeoutOf(lifetime time.Duration) time.Duration {
	return max(lifetime.Truncate(time.Second), time.Second)
}

func (r *resumption) isAnswered() bool {
	select {
	case <-r.answered:
		return true
	default:
		return false
	}
}

// opened waits for the answer, and reports whether the watch has opened.
func (r *resumption) opened() bool {
	<-r.answered
	return r.err == nil
}

func (r *resumption) Next() (shape.Event, error) {
	if !r.opened() {
		return shape.Event{}, r.err
	}
	return r.stream.Next()
}

// Close does not wait for the answer. The request ends with its context.
func (r *resumption) Close() error {
	closeIfOpened := func() {
		if r.opened() {
			_ = r.stream.Close()
		}
	}
	if r.isAnswered() {
		closeIfOpened()
	} else {
		go closeIfOpened()
	}
	return nil
}
