package kubeapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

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
		c.contact.broke(r.Context())
		return nil, c.unquoted(err)
	}
	c.noteAnswer(resp)
	if resp.StatusCode < http.StatusMultipleChoices {
		return c.onlyObjects(r, resp)
	}
	defer resp.Body.Close()
	return withStatus(resp, c.statusOf(resp).ErrStatus), nil
}

// withStatus returns a copy of a failed response, with the code and the body of a Status.
func withStatus(resp *http.Response, status metav1.Status) *http.Response {
	status.TypeMeta, status.Status = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, metav1.StatusFailure
	body, _ := json.Marshal(&status) // it holds only text and numbers
	failed := *resp
	failed.StatusCode = int(status.Code)
	failed.Header, failed.Body, failed.ContentLength = resp.Header.Clone(), io.NopCloser(bytes.NewReader(body)), int64(len(body))
	failed.Header.Set("Content-Type", runtime.ContentTypeJSON)
	failed.Header.Del("Location")
	return &failed
}

// The binary encodings of Kubernetes begin with these.
var binaryMagics = [][]byte{[]byte(protobufMagic), []byte(cborMagic)}

// onlyObjects fails for another cluster's successful response that holds no Kubernetes object,
// which client-go would quote whole. It reads the body, as client-go does for all but a watch,
// though only up to a limit, since a tenant may have chosen the server.
func (c *Client) onlyObjects(r *http.Request, resp *http.Response) (*http.Response, error) {
	if c.Cluster == "" || r.URL.Query().Has("watch") {
		return resp, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxDocument))
	_ = resp.Body.Close()
	if err != nil {
		return nil, c.unquoted(err)
	}
	var typed metav1.TypeMeta
	isBinary := slices.ContainsFunc(binaryMagics, func(magic []byte) bool { return bytes.HasPrefix(body, magic) })
	if len(body) > 0 && !isBinary && (utiljson.Unmarshal(body, &typed) != nil || typed.Kind == "" || typed.APIVersion == "") {
		return nil, fmt.Errorf("the server answered %d, and not with a Kubernetes object", resp.StatusCode)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// Over returns a client that makes its requests with another's credentials and sockets. Only the
// original may Discover.
func (c *Client) Over(other *http.Client) *Client {
	return &Client{http: other, base: c.base, conns: c.conns, contact: c.contact, peer: c.peer, stall: c.stall, warnings: c.warnings, redactor: c.redactor, Cluster: c.Cluster}
}

// Peer returns the server that has last answered. Until one has, it has only an address.
func (c *Client) Peer() writes.Peer { return *c.peer.Load() }

func (c *Client) noteAnswer(resp *http.Response) {
	c.contact.answered(resp)
	c.peer.Store(new(writes.PeerAt(c.Peer().Address, resp.TLS)))
}
