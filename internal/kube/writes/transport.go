package writes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// Observe returns a transport that tells of each write. sinkOf takes the request's
// context, and returns nil if there is nobody to tell.
func Observe(next http.RoundTripper, sinkOf func(context.Context) Sink) http.RoundTripper {
	return &observer{next, sinkOf}
}

type observer struct {
	next   http.RoundTripper
	sinkOf func(context.Context) Sink
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t *observer) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *observer) RoundTrip(h *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(h)
	r, isWrite := parse(h)
	if !isWrite {
		return resp, err
	}
	// Whatever begins to follow the resource after this check begins after the write.
	if sink := t.sinkOf(h.Context()); sink != nil && sink.Follows(r.resource.GroupResource()) {
		var settling sync.WaitGroup
		for _, w := range r.outcome(resp, err) {
			w.settling = &settling
			sink.Wrote(w)
		}
		if err != nil || resp.StatusCode >= http.StatusInternalServerError {
			awaitSettled(h.Context(), &settling)
		}
	}
	return resp, err
}

// maxSettling bounds how long the error of a write is kept from its caller.
const maxSettling = time.Second

// awaitSettled lets the server be asked about a failed write before its caller retries.
// The retry's reads would otherwise be pending, and the wake that follows would take the
// place of its backoff.
func awaitSettled(ctx context.Context, settling *sync.WaitGroup) {
	ctx, cancel := context.WithTimeout(ctx, maxSettling)
	defer cancel()
	go func() {
		settling.Wait()
		cancel()
	}()
	<-ctx.Done()
}

// outcome reads the response's body, and leaves a copy of it for the caller.
func (r request) outcome(resp *http.Response, err error) []Write {
	dryRun, known := false, true
	if r.Method == http.MethodDelete {
		dryRun, known = r.isDryDelete()
	}
	switch {
	case dryRun, neverSent(err):
		return nil
	case err != nil, resp.StatusCode >= http.StatusInternalServerError:
		return r.lost()
	case resp.StatusCode >= http.StatusMultipleChoices:
		return nil
	case !known:
		return r.lost()
	}
	body, err := io.ReadAll(resp.Body)
	resp.Body = &replay{bytes.NewReader(body), err, resp.Body}
	if err != nil {
		return r.lost()
	}
	return r.answered(body, resp.Header.Get("Content-Type"))
}

func neverSent(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}

// A replay gives a body again, and then the error that it ended with, if any.
type replay struct {
	body *bytes.Reader
	err  error
	io.Closer
}

func (r *replay) Read(p []byte) (int, error) {
	if r.body.Len() == 0 && r.err != nil {
		return 0, r.err
	}
	return r.body.Read(p)
}
