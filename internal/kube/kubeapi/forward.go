package kubeapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// RoundTrip makes a request of somebody else's client, with this one's sockets and identity.
// Like its own requests, it passes on nothing of a failed response but a Status.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(r)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the caller's client adds the URL
	}
	if err != nil {
		return nil, c.unquoted(err)
	}
	c.notePeer(resp)
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	status := c.statusOf(resp).ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	body, _ := json.Marshal(&status) // it has just been decoded
	failed := *resp
	failed.Header, failed.Body, failed.ContentLength = resp.Header.Clone(), io.NopCloser(bytes.NewReader(body)), int64(len(body))
	failed.Header.Set("Content-Type", runtime.ContentTypeJSON)
	failed.Header.Del("Location")
	return &failed, nil
}

// Over returns a client that makes its requests with another's credentials and sockets. Only the
// original may Discover.
func (c *Client) Over(other *http.Client) *Client {
	return &Client{http: other, base: c.base, conns: c.conns, peer: c.peer, stall: c.stall, warnings: c.warnings, redactor: c.redactor, Cluster: c.Cluster}
}

// Peer returns the server that has last answered. Until one has, it has only an address.
func (c *Client) Peer() writes.Peer { return *c.peer.Load() }

func (c *Client) notePeer(resp *http.Response) {
	c.peer.Store(new(writes.PeerAt(c.Peer().Address, resp.TLS)))
}
