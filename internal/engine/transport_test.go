package engine_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

type (
	response   = http.Response
	answerFunc = func() (*response, error)
)

// A request is what the server was asked.
type request struct {
	ctx context.Context
	// verb is as in RBAC, or "discover" or "rules".
	verb, group, resource string
	scope                 kinds.Scope
	query                 url.Values
	metadata              bool
	// user is the one that is impersonated.
	user, token string
	// admin is set for the requests of a test's own informer, which meet no fault.
	admin bool
}

func (r request) String() string {
	return strings.TrimSpace(strings.Join([]string{r.verb, r.scope.Namespace, r.scope.Name + r.scope.Selector}, " "))
}

func (r request) initial() bool { return r.query.Has("sendInitialEvents") }

// wide reports whether the request is for all of a namespace or the cluster.
func (r request) wide() bool { return r.resource != "" && r.scope.Name == "" && r.scope.Selector == "" }

func (s *server) config(host string) *rest.Config {
	return &rest.Config{Host: "http://" + host, QPS: -1, WrapTransport: func(http.RoundTripper) http.RoundTripper { return s }}
}

func parseRequest(h *http.Request) request {
	r := request{
		ctx: h.Context(), verb: "discover", query: h.URL.Query(), user: h.Header.Get("Impersonate-User"),
		token:    strings.TrimPrefix(h.Header.Get("Authorization"), "Bearer "),
		metadata: strings.Contains(h.Header.Get("Accept"), "as=PartialObjectMetadata"), admin: h.URL.Host == "admin",
	}
	parts := strings.Split(strings.Replace(h.URL.Path, "/api/", "/apis//", 1), "/")[1:]
	switch {
	case len(parts) < 4:
		r.group = parts[0]
		return r
	case h.Method == http.MethodPost:
		var review authorizationv1.SelfSubjectRulesReview
		_ = json.NewDecoder(h.Body).Decode(&review)
		r.verb, r.scope.Namespace = "rules", review.Spec.Namespace
		return r
	}
	r.group, parts = parts[1], parts[3:]
	if parts[0] == "namespaces" {
		r.scope.Namespace, parts = parts[1], parts[2:]
	}
	r.verb, r.resource = "list", parts[0]
	r.scope.Name, r.scope.Selector = strings.TrimPrefix(r.query.Get("fieldSelector"), "metadata.name="), r.query.Get("labelSelector")
	if len(parts) > 1 {
		r.verb, r.scope.Name = "get", parts[1]
	} else if r.query.Has("watch") {
		r.verb = "watch"
	}
	return r
}

func (s *server) RoundTrip(h *http.Request) (*response, error) {
	r := parseRequest(h)
	if r.admin {
		return s.answer(r)
	}
	var intercept func(request, answerFunc) (*response, error)
	var lag time.Duration
	s.with(func() { s.requests, intercept, lag = append(s.requests, r), s.intercept, s.lag() })
	answer := func() (*response, error) {
		defer pause(r.ctx, lag) // the answer is made first, so that it ages on its way
		return s.answer(r)
	}
	if intercept != nil {
		return intercept(r, answer)
	}
	return answer()
}

func (s *server) lag() time.Duration {
	if s.maxLag == 0 || s.random.IntN(2) == 0 {
		return 0
	}
	return time.Duration(s.random.Int64N(int64(s.maxLag)))
}

// pause sets no timer that is already due. In a bubble, each goroutine would run
// its own, and two at once crash Go 1.26's race detector.
func pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
}

// proof lets the answers to writes be believed.
var proof = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}

func respond(code int, body io.Reader) (*response, error) {
	closer, ok := body.(io.ReadCloser)
	if !ok {
		closer = io.NopCloser(body)
	}
	return &response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: closer, TLS: proof}, nil
}

func statusJSON(err *apierrors.StatusError) string {
	status := err.ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	return string(must(json.Marshal(status)))
}

// fail answers with the error's Status, or breaks the connection if it has none.
func fail(err error) (*response, error) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return respond(int(status.ErrStatus.Code), strings.NewReader(statusJSON(status)))
	}
	return nil, err
}

func errorEvent(err *apierrors.StatusError) string {
	return `{"type":"ERROR","object":` + statusJSON(err) + "}\n"
}

func (s *server) answer(r request) (*response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.resources, func(each kinds.Resource) bool { return each.Resource == r.resource })
	switch {
	case r.admin:
		return s.read(r, widgets)
	case s.down != nil:
		return fail(s.down)
	case r.verb == "discover":
		return respond(http.StatusOK, strings.NewReader(s.discovery(r.group == "api")))
	case r.verb == "rules":
		return respond(http.StatusCreated, strings.NewReader(s.rules(r.scope.Namespace)))
	case !s.allows(r.verb, r.scope) || r.user == stranger:
		return fail(apierrors.NewForbidden(widgets.GroupResource(), r.scope.Name,
			fmt.Errorf(`User "tester" cannot %s resource %q in API group %q`, r.verb, r.resource, r.group)))
	case i < 0:
		return fail(apierrors.NewGenericServerResponse(http.StatusNotFound, r.verb, widgets.GroupResource(), "", "", 0, false))
	}
	return s.read(r, s.resources[i])
}

func (s *server) discovery(core bool) string {
	list := discoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupDiscoveryList"}}
	for _, r := range s.resources {
		if (r.Group == "") != core {
			continue
		}
		resource := discoveryv2.APIResourceDiscovery{Resource: r.Resource, ResponseKind: &metav1.GroupVersionKind{Kind: r.Kind}, Verbs: []string{"get", "list"}}
		if r.Namespaced {
			resource.Scope = discoveryv2.ScopeNamespace
		}
		if r.Watchable {
			resource.Verbs = append(resource.Verbs, "watch")
		}
		list.Items = append(list.Items, discoveryv2.APIGroupDiscovery{
			ObjectMeta: metav1.ObjectMeta{Name: r.Group},
			Versions:   []discoveryv2.APIVersionDiscovery{{Version: r.Version, Resources: []discoveryv2.APIResourceDiscovery{resource}}},
		})
	}
	return string(must(json.Marshal(list)))
}

func (s *server) rules(namespace string) string {
	rule := authorizationv1.ResourceRule{Verbs: []string{"watch"}, APIGroups: []string{"*"}, Resources: []string{"*"}}
	whole := s.allows("watch", kinds.Scope{Namespace: namespace})
	for i := range 100 {
		if !whole && s.allows("watch", kinds.Scope{Namespace: namespace, Name: nameOf(i)}) {
			rule.ResourceNames = append(rule.ResourceNames, nameOf(i))
		}
	}
	review := authorizationv1.SelfSubjectRulesReview{Status: authorizationv1.SubjectRulesReviewStatus{Incomplete: !s.listsRules}}
	if s.listsRules && (whole || rule.ResourceNames != nil) {
		review.Status.ResourceRules = []authorizationv1.ResourceRule{rule}
	}
	return string(must(json.Marshal(review)))
}

// spell writes a version. An unordered server's are no numbers.
func (s *server) spell(version int) string {
	if s.unordered {
		return "v" + strconv.Itoa(version)
	}
	return strconv.Itoa(version)
}

func versionOf(text string) int {
	version, _ := strconv.Atoi(strings.TrimPrefix(text, "v"))
	return version
}

func (s *server) encode(r request, resource kinds.Resource, w *widget, version int) string {
	text := fmt.Sprintf(`"metadata":{"namespace":%q,"name":%q,"uid":"%d","resourceVersion":%q,"labels":{"id":"%d"},"generation":%d}`,
		w.key.Namespace, w.key.Name, w.uid, s.spell(version), w.labelID, w.value)
	if r.metadata {
		text = `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata",` + text + "}"
	} else {
		text = fmt.Sprintf(`{"apiVersion":%q,"kind":%q,%s,"spec":{"value":%d,"noise":%d,"padding":"%s"}}`,
			resource.GroupVersion(), resource.Kind, text, w.value, w.noise, strings.Repeat("x", w.padding))
	}
	s.sent += len(text)
	return text
}

func (s *server) read(r request, resource kinds.Resource) (*response, error) {
	switch r.verb {
	case "watch":
		return s.watch(r, resource)
	case "list":
		return s.list(r, resource)
	}
	if found := s.stateAt(len(s.log), r.scope); len(found) > 0 {
		return respond(http.StatusOK, strings.NewReader(s.encode(r, resource, found[0], found[0].version)))
	}
	return fail(apierrors.NewNotFound(resource.GroupResource(), r.scope.Name))
}

func (s *server) list(r request, resource kinds.Resource) (*response, error) {
	version, skip, oldest := len(s.log), 0, versionOf(r.query.Get("resourceVersion"))
	switch {
	case r.query.Has("continue"):
		_, _ = fmt.Sscan(r.query.Get("continue"), &version, &skip)
	case oldest > version:
		err := apierrors.NewTimeoutError("Too large resource version", 1)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
		return fail(err)
	case oldest > 0 && s.lag() > 0:
		version = oldest
	}
	found := s.stateAt(version, r.scope)[skip:]
	meta := metav1.ListMeta{ResourceVersion: s.spell(version)}
	if limit, _ := strconv.Atoi(r.query.Get("limit")); limit > 0 && limit < len(found) {
		meta.Continue, meta.RemainingItemCount = fmt.Sprint(version, skip+limit), new(int64(len(found)-limit))
		found = found[:limit]
	}
	items := make([]string, len(found))
	for i, w := range found {
		items[i] = s.encode(r, resource, w, w.version)
	}
	return respond(http.StatusOK, strings.NewReader(fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"WidgetList","items":[%s],"metadata":%s}`,
		strings.Join(items, ","), must(json.Marshal(meta)))))
}

func (s *server) watch(r request, resource kinds.Resource) (*response, error) {
	st := &stream{server: s, request: r, resource: resource, position: len(s.log), lag: s.lag()}
	switch {
	case r.initial() && s.noStreaming && !r.admin:
		return fail(apierrors.NewBadRequest("sendInitialEvents is forbidden"))
	case r.initial():
		var state strings.Builder
		for _, w := range s.stateAt(st.position, r.scope) {
			state.WriteString(st.event("ADDED", w, w.version))
		}
		st.queue = []string{state.String(), st.bookmark(true)}
	default:
		if st.position = versionOf(r.query.Get("resourceVersion")); st.position < s.compacted {
			return respond(http.StatusOK, strings.NewReader(errorEvent(apierrors.NewResourceExpired("too old resource version"))))
		}
	}
	if seconds, _ := strconv.Atoi(r.query.Get("timeoutSeconds")); seconds > 0 {
		st.timeout = make(chan struct{})
		time.AfterFunc(time.Duration(seconds)*time.Second, func() { close(st.timeout) })
	}
	st.ctx, st.cancel = context.WithCancelCause(r.ctx)
	s.streams[st] = struct{}{}
	return respond(http.StatusOK, st)
}

// A stream is the body of an open watch. From a version in the future it sends
// nothing, as a real one does.
type stream struct {
	request
	server   *server
	resource kinds.Resource
	cancel   context.CancelCauseFunc
	lag      time.Duration
	timeout  chan struct{}
	position int
	queue    []string
	unread   string
}

func (st *stream) event(eventType string, w *widget, version int) string {
	return fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", eventType, st.server.encode(st.request, st.resource, w, version))
}

func (st *stream) bookmark(initialEnd bool) string {
	return fmt.Sprintf(`{"type":"BOOKMARK","object":{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"resourceVersion":%q,"annotations":{%q:"%t"}}}}`+"\n",
		st.server.spell(st.position), metav1.InitialEventsAnnotationKey, initialEnd)
}

func (st *stream) Close() error {
	st.cancel(nil)
	st.server.with(func() { delete(st.server.streams, st) })
	return nil
}

func (st *stream) Read(p []byte) (int, error) {
	for st.unread == "" {
		appended := st.fill()
		switch err := context.Cause(st.ctx); {
		case err != nil:
			return 0, err
		case len(st.queue) > 0:
			st.unread, st.queue = st.queue[0], st.queue[1:]
			pause(st.ctx, st.lag)
			continue
		}
		select {
		case <-st.ctx.Done():
		case <-st.timeout:
			st.cancel(io.EOF)
			st.server.with(func() { st.unread = st.bookmark(false) })
		case <-appended:
		}
	}
	n := copy(p, st.unread)
	st.unread = st.unread[n:]
	return n, nil
}

// fill queues the events of the log's new entries.
func (st *stream) fill() <-chan struct{} {
	s := st.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; st.position < len(s.log); st.position++ {
		w, version := s.log[st.position], st.position+1
		switch was, is := w.old.in(st.scope), w.current.in(st.scope); {
		case was && is:
			st.queue = append(st.queue, st.event("MODIFIED", w.current, version))
		case is:
			st.queue = append(st.queue, st.event("ADDED", w.current, version))
		case was:
			st.queue = append(st.queue, st.event("DELETED", w.old, version))
		}
	}
	return s.appended
}
