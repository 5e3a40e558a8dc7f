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

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	if !mayWrite(h) {
		return resp, err
	}
	sink := t.sinkOf(h.Context())
	if sink == nil {
		return resp, err
	}
	// Whatever begins to follow the resource after this check begins after the write.
	if r, followed := parse(h, sink); followed {
		if err == nil {
			r.peer = PeerAt(r.peer.Address, resp.TLS)
		}
		failed := err != nil || resp.StatusCode >= http.StatusMultipleChoices
		var settling sync.WaitGroup
		told := r.outcome(resp, err)
		for _, w := range told {
			w.Uncertain, w.settling = failed, &settling
			sink.Wrote(w)
		}
		if failed && len(told) > 0 {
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
	options, known := metav1.DeleteOptions{}, true
	if r.Method == http.MethodDelete {
		options, known = r.deleteOptions()
	}
	switch {
	case len(options.DryRun) > 0, neverSent(err):
		return nil
	case err != nil, resp.StatusCode >= http.StatusInternalServerError:
		return r.lost()
	case r.deletesCollection() && resp.StatusCode >= http.StatusBadRequest && resp.StatusCode != http.StatusTooManyRequests:
		return r.lost() // a webhook may refuse one object after others have gone
	case resp.StatusCode/100 == 3, resp.StatusCode == http.StatusUnauthorized, resp.StatusCode == http.StatusTooManyRequests:
		return nil
	}
	body, err := io.ReadAll(resp.Body)
	resp.Body = &replay{bytes.NewReader(body), err, resp.Body}
	switch refused := resp.StatusCode >= http.StatusBadRequest; {
	case refused && open(body).isServersStatus():
		return nil
	case refused, !known, err != nil: // a gateway may fail a request that it has passed on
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
