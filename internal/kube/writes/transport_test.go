package writes_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

type sink struct {
	follows bool
	told    []string
}

func (s *sink) Follows(resource schema.GroupResource) bool {
	return s.follows && slices.Contains([]string{"pods", "nodes", "namespaces", "serviceaccounts", "deployments.apps", "things.example.com"}, resource.String())
}

func (s *sink) Wrote(w writes.Write) {
	outcome := [...]string{writes.Unknown: "unknown", writes.Stored: "stored", writes.Deleted: "deleted"}[w.Outcome]
	s.told = append(s.told, fmt.Sprint(outcome, " ", w.Peer.Address, " ", w.Resource.GroupResource(), " ", w.Key()))
}

type exchange struct {
	request, sent string
	code          int
	answer        io.Reader
	err           error
}

func (e exchange) RoundTrip(*http.Request) (*http.Response, error) {
	if e.err != nil {
		return nil, e.err
	}
	return &http.Response{StatusCode: e.code, Body: io.NopCloser(e.answer)}, nil
}

// run returns what the caller reads.
func (e exchange) run(t *testing.T, s *sink) (string, error) {
	method, path, _ := strings.Cut(e.request, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, "https://host"+path, strings.NewReader(e.sent))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := writes.Observe(e, func(context.Context) writes.Sink { return s }).RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func object(metadata string) string {
	return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","uid":"1","resourceVersion":"2"` + metadata + `}}`
}

func TestEachRequestIsToldAsWhatItDid(t *testing.T) {
	const pods, terminating = "/api/v1/namespaces/shop/pods", `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
	const status = `{"apiVersion":"v1","kind":"Status"`
	graceful := `{"kind":"PodList","items":[` + object(terminating+`,"deletionGracePeriodSeconds":30`) + `]}`
	for _, c := range []struct {
		request, sent string
		code          int
		answer, want  string
	}{
		{"GET " + pods + "/a", "", 200, object(""), ""},
		{"POST " + pods, "", 201, object(""), "stored host pods shop/a"},
		{"POST " + pods + "?dryRun=All", "", 201, object(""), ""},
		{"POST " + pods, "", 409, status + "}", ""},
		{"POST " + pods, `{"metadata":{"name":"a"}}`, 504, "", "unknown host pods shop/a"},
		{"POST " + pods, `{"metadata":{"generateName":"a"}}`, 201, "neither JSON nor protobuf", "unknown host pods shop/"},
		{"POST " + pods + "/a/eviction", "", 201, status + "}", "unknown host pods shop/a"},
		{"POST " + pods + "/a/exec", "", 200, "", ""},
		{"PUT " + pods + "/a/proxy/x", "", 200, "", ""},
		{"POST /api/v1/namespaces/shop/serviceaccounts/a/token", "", 201, object(""), ""},
		{"PUT " + pods + "/a/status", "", 200, object(""), "stored host pods shop/a"},
		{"PATCH /apis/apps/v1/namespaces/shop/deployments/a/scale", "", 200, object(""), "unknown host deployments.apps shop/a"},
		{"PUT /k8s/clusters/c-1/apis/example.com/v1/things/a", "", 200, object(""), "stored host/k8s/clusters/c-1 things.example.com /a"},
		{"POST /apis/fleet.example.com/v1/clusters/one/proxy" + pods, "", 201, object(""), "stored host/apis/fleet.example.com/v1/clusters/one/proxy pods shop/a"},
		{"POST /api/v1/namespaces/hub/services/one/proxy" + pods, "", 201, object(""), "stored host/api/v1/namespaces/hub/services/one/proxy pods shop/a"},
		{"POST /api/api/v1/nodes", "", 201, object(""), "stored host/api nodes /a"},
		{"POST /api/v1/api/v1/nodes", "", 201, object(""), "stored host/api/v1 nodes /a"},
		{"PUT /apis/one/api/v1/nodes/a", "", 200, object(""), "stored host/apis/one nodes /a"},
		{"PUT /api/apis/apps/v1/namespaces/apis/deployments/v1/status", "", 200, object(""), "stored host/api deployments.apps apis/v1"},
		{"PUT " + pods + "/a", "", 408, "<html>", "unknown host pods shop/a"},
		{"DELETE " + pods + "/a", "", 404, "<html>", "unknown host pods shop/a"},
		{"DELETE " + pods + "/a", "", 404, status + "}", ""},
		{"PUT " + pods + "/a", "", 429, "Too many requests", ""},
		{"PUT /api/v1/namespaces/a/status", "", 200, object(""), "stored host namespaces /a"},
		{"PUT /api/v1/namespaces/api/pods/status", "", 200, object(""), "stored host pods api/status"},
		{"PUT /healthz", "", 200, "", ""},
		{"PUT /apis", "", 200, "", ""},
		{"PUT " + pods + "/a", "", 200, object(terminating), "deleted host pods shop/a"},
		{"DELETE /api/v1/namespaces/a", "", 200, object(terminating), "stored host namespaces /a"},
		{"DELETE " + pods + "/a", `{"dryRun":["All"]}`, 200, object(terminating), ""},
		{"DELETE " + pods + "/a", "options in CBOR", 200, object(terminating), "unknown host pods shop/a"},
		{"DELETE " + pods + "/a", "", 200, object(terminating + `,"deletionGracePeriodSeconds":30`), "stored host pods shop/a"},
		{"DELETE " + pods + "/a", "", 200, object(""), "unknown host pods shop/a"},
		{"DELETE " + pods + "/a", "", 200, status + `,"details":{"uid":"1"}}`, "deleted host pods shop/a"},
		{"DELETE " + pods + "/a", "", 202, status + "}", "unknown host pods shop/a"},
		{"DELETE " + pods, "", 200, `{"kind":"PodList","items":[` + object("") + `]}`, "unknown host pods shop/a"},
		{"DELETE " + pods, "", 200, `{"kind":"PodList","items":[` + strings.Repeat(object("")+",", 200) + object("") + `]}`, "unknown host pods shop/"},
		{"DELETE " + pods, "", 200, `{"kind":"PodList"}`, ""},
		{"DELETE " + pods, "", 403, status + "}", "unknown host pods shop/"},
		{"DELETE " + pods, "", 200, graceful, "stored host pods shop/a"},
		{"DELETE " + pods, `{"gracePeriodSeconds":0}`, 200, graceful, "unknown host pods shop/a"},
		{"DELETE " + pods, `{"propagationPolicy":"Background"}`, 200, graceful, "stored host pods shop/a"},
		{"DELETE " + pods, `{"propagationPolicy":"Foreground"}`, 200, graceful, "unknown host pods shop/a"},
	} {
		s := &sink{follows: true}
		read, err := exchange{request: c.request, sent: c.sent, code: c.code, answer: strings.NewReader(c.answer)}.run(t, s)
		if got := strings.Join(s.told, "; "); got != c.want || read != c.answer || err != nil {
			t.Errorf("%s answered with %s: told %q, want %q; the caller read %q, %v", c.request, c.answer, got, c.want, read, err)
		}
	}
}

func TestOnlyARequestThatMayHaveArrivedIsInDoubt(t *testing.T) {
	const request = "PUT /api/v1/nodes/a"
	cut := io.MultiReader(strings.NewReader("{"), iotest.ErrReader(io.ErrUnexpectedEOF))
	for want, e := range map[int][]exchange{
		0: {{request: request, err: &net.OpError{Op: "dial", Err: io.ErrUnexpectedEOF}}},
		1: {{request: request, err: &net.OpError{Op: "read", Err: io.ErrUnexpectedEOF}}, {request: request, code: 200, answer: cut}},
	} {
		for _, e := range e {
			s := &sink{follows: true}
			if _, err := e.run(t, s); len(s.told) != want || !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%+v: told %q, and the caller got %v", e, s.told, err)
			}
		}
	}
}

func TestAWriteToAResourceThatNobodyFollowsIsNotTold(t *testing.T) {
	s := &sink{}
	if _, err := (exchange{request: "PUT /api/v1/nodes/a", code: 200, answer: strings.NewReader(object(""))}).run(t, s); err != nil || s.told != nil {
		t.Errorf("told %q, %v", s.told, err)
	}
}
