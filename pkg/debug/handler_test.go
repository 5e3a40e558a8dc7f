package debug

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/injection/clients/dynamicclient"

	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type rig struct {
	t       *testing.T
	ctx     context.Context
	cluster *duckfake.Cluster
	tracker *tracker.Tracker
	handler http.Handler
}

func newRig(t *testing.T, controller string) *rig {
	r := &rig{t: t}
	r.ctx, r.cluster = duckfake.With(t.Context())
	r.tracker = tracker.New(r.ctx, func(types.NamespacedName) {})
	factory, err := duck.GetInformerFactory(r.ctx)
	if err != nil {
		t.Fatal(err)
	}
	r.handler = NewHandler(factory, map[string]*tracker.Tracker{controller: r.tracker})
	return r
}

// read makes the observer depend on the references, whatever state they are in.
func (r *rig) read(observer string, refs ...corev1.ObjectReference) {
	err := r.tracker.Observe(r.ctx, types.NamespacedName{Namespace: "shop", Name: observer}, func(ctx context.Context) error {
		for _, ref := range refs {
			_, _ = tracker.Get[corev1.ConfigMap](ctx, ref)
		}
		return nil
	})
	if err != nil {
		r.t.Fatal(err)
	}
}

func ref(kind, name string) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: kind, Name: name}
}

func (r *rig) createConfigMap(name string, data any) {
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "data": data}}
	object.SetName(name)
	client := dynamicclient.Get(r.ctx).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("shop")
	if _, err := client.Create(r.ctx, object, metav1.CreateOptions{}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) get(query string) *httptest.ResponseRecorder {
	r.t.Helper()
	response := httptest.NewRecorder()
	query, _, _ = strings.Cut(query, "#")
	r.handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/any/prefix"+query, nil))
	if response.Code != http.StatusOK {
		r.t.Fatalf("%s: %d %s", query, response.Code, response.Body)
	}
	return response
}

func decode[T any](r *rig, query string) (answer T) {
	r.t.Helper()
	if err := json.Unmarshal(r.get(query).Body.Bytes(), &answer); err != nil {
		r.t.Fatal(err)
	}
	return answer
}

// elements parses a page as a browser would, and groups its elements by name.
func (r *rig) elements(query string) map[string][]*html.Node {
	r.t.Helper()
	root, err := html.Parse(r.get(query).Body)
	if err != nil {
		r.t.Fatal(err)
	}
	found := map[string][]*html.Node{}
	for n := range root.Descendants() {
		if n.Type == html.ElementNode {
			found[n.Data] = append(found[n.Data], n)
		}
	}
	return found
}

func attribute(n *html.Node, key string) string {
	if i := slices.IndexFunc(n.Attr, func(a html.Attribute) bool { return a.Key == key }); i >= 0 {
		return n.Attr[i].Val
	}
	return ""
}

func TestMissingRightsComeFirst(t *testing.T) {
	r := newRig(t, "foo")
	r.cluster.Revoke(corev1.SchemeGroupVersion.WithKind("Service").GroupKind(), "shop")
	r.read("web", ref("ConfigMap", "fine"), ref("Absent", "unknown"), ref("Service", "denied"))

	o := decode[overview](r, "?format=json")
	var states []string
	for _, w := range slices.Concat(o.Failing.Items, o.Watches.Items) {
		states = append(states, w.State)
	}
	if !slices.Equal(states, []string{"Forbidden", "UnknownKind", "Live"}) || o.Totals != (totals{Watches: 3, Failing: 2, References: 3, Observers: 1}) {
		t.Errorf("states %q and totals %+v", states, o.Totals)
	}
	for _, query := range []string{"", "?observer=shop/web"} {
		body := r.get(query).Body.String()
		if right := strings.Index(body, "grant get, list and watch"); right < 0 || right > strings.LastIndex(body, "UnknownKind") {
			t.Errorf("%q does not name the missing right first:\n%s", query, body)
		}
	}
}

func TestAnObserverShowsItsWakesAndNoContents(t *testing.T) {
	r := newRig(t, "foo")
	r.read("web", ref("ConfigMap", "first"), ref("ConfigMap", "misfit"), ref("ConfigMap", "quiet"))
	r.createConfigMap("first", map[string]any{"password": "hunter2"})
	r.createConfigMap("misfit", "hunter2")

	e := decode[explanation](r, "?format=json&observer=shop/web")
	if e.Controller != "foo" || e.References.Total != 3 || len(e.Wakes) != 2 || e.Wakes[0].Name != "misfit" || e.Wakes[1].Change != "Added" {
		t.Errorf("got %+v", e)
	}
	var edges []string
	for _, path := range r.elements("?observer=shop/web")["path"] {
		edges = append(edges, attribute(path, "class"))
	}
	if want := []string{"edge woke", "edge woke", "edge", "arrow"}; !slices.Equal(edges, want) {
		t.Errorf("the picture has %q, want %q", edges, want)
	}
	for _, query := range []string{"?", "?format=json", "?observer=shop/web", "?observer=shop/web&format=json"} {
		if body := r.get(query).Body.String(); strings.Contains(body, "hunter2") {
			t.Errorf("%s shows an object's contents:\n%s", query, body)
		}
	}
}

func TestHostileNamesStayText(t *testing.T) {
	const hostile = "\"'><script>alert(1)<img src=x onerror=y>&format=json#\u202e\n"
	r := newRig(t, hostile)
	r.read(hostile, ref("ConfigMap", hostile), ref(hostile, "x"))
	r.createConfigMap(hostile, nil)

	link := attribute(r.elements("")["li"][0].FirstChild, "href")
	if e := decode[explanation](r, link+"&format=json"); e.Observer != "shop/"+hostile || e.Controller != hostile || len(e.Wakes) != 1 {
		t.Errorf("the link %q leads to %+v", link, e)
	}
	for _, query := range []string{"", link, "?q=" + url.QueryEscape(hostile)} {
		for name, elements := range r.elements(query) {
			for _, n := range elements {
				href := attribute(n, "href")
				if name == "script" || name == "img" || attribute(n, "onerror") != "" || href != "" && href[0] != '?' && href[0] != '#' {
					t.Errorf("%q has <%s %v>", query, name, n.Attr)
				}
				if text := n.FirstChild; text != nil && text.Type == html.TextNode && strings.ContainsRune(text.Data, '\u202e') {
					t.Errorf("%q lets a name reverse the text of <%s>", query, name)
				}
			}
		}
	}
}

func TestThePolicyAllowsThePagesOwnStyleAndNothingElse(t *testing.T) {
	r := newRig(t, "foo")
	sum := sha256.Sum256([]byte(r.elements("")["style"][0].FirstChild.Data))
	want := "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "';"
	if got := r.get("").Header().Get("Content-Security-Policy"); !strings.HasPrefix(got, want) || strings.Contains(got, "unsafe") {
		t.Errorf("policy = %s, want it to start %s", got, want)
	}
}

func TestAHundredThousandReferencesArePagedAndSearched(t *testing.T) {
	r := newRig(t, "foo")
	refs := make([]corev1.ObjectReference, 400)
	for i := range refs {
		refs[i] = ref("ConfigMap", fmt.Sprint("settings-", i))
	}
	for i := range 250 {
		r.read(fmt.Sprint("web-", i), refs...)
	}
	for _, query := range []string{"?", "?format=json", "?observer=shop/web-7", "?observer=shop/web-7&format=json"} {
		if size := r.get(query).Body.Len(); size > 100<<10 {
			t.Errorf("%s is %d bytes long", query, size)
		}
	}

	seen := map[observerName]bool{}
	for next := "?format=json"; next != ""; {
		o := decode[overview](r, next)
		if o.Totals.References != 100000 {
			t.Fatalf("totals = %+v", o.Totals)
		}
		for _, name := range o.Observers.Items {
			seen[name] = true
		}
		next = o.Observers.Next
	}
	if len(seen) != 250 {
		t.Errorf("the pages hold %d observers, want 250", len(seen))
	}
	if found := decode[overview](r, "?format=json&q=WEB-24").Observers; found.Total != 11 {
		t.Errorf("the search found %+v", found)
	}
	if found := decode[explanation](r, "?format=json&observer=shop/web-7&q=settings-399").References; found.Total != 1 {
		t.Errorf("the search found %+v", found)
	}
	if past := decode[overview](r, "?format=json&observers=9223372036854775807").Observers; len(past.Items) > 0 || past.Previous == "" {
		t.Errorf("past the end: %+v", past)
	}
}

func TestLongTextIsClipped(t *testing.T) {
	long := strings.Repeat("é", 1<<16)
	r := &rig{t: t, handler: &handler{kinds: none[duck.KindStatus], connections: none[duck.ConnectionStatus], tenants: none[duck.TenantStatus], watches: func() []duck.WatchStatus {
		return []duck.WatchStatus{{Kind: long, Scope: "name", Name: long, Selector: long, Shape: long, State: "Unavailable", LastError: long}}
	}}}
	for _, query := range []string{"", "?format=json"} {
		if size := r.get(query).Body.Len(); size > 32<<10 {
			t.Errorf("%q is %d bytes long", query, size)
		}
	}
}

func TestABadRequestIsToldWhy(t *testing.T) {
	r := newRig(t, "foo")
	for _, test := range []struct {
		method, query string
		code          int
		want          string
	}{
		{http.MethodPost, "", http.StatusMethodNotAllowed, "read-only"},
		{http.MethodGet, "format=xml", http.StatusBadRequest, "use json"},
		{http.MethodGet, "watches=-1", http.StatusBadRequest, "watches is"},
		{http.MethodGet, "q=%zz", http.StatusBadRequest, "malformed"},
		{http.MethodGet, "q=" + strings.Repeat("x", 2000), http.StatusBadRequest, "longer than"},
		{http.MethodGet, "observer=shop/none", http.StatusNotFound, "another replica leads it"},
		{http.MethodGet, "observer=shop/none&controller=bar&format=json", http.StatusNotFound, "no such controller"},
	} {
		response := httptest.NewRecorder()
		r.handler.ServeHTTP(response, httptest.NewRequest(test.method, "/?"+test.query, nil))
		if response.Code != test.code || !strings.Contains(response.Body.String(), test.want) {
			t.Errorf("%s %.40s: %d %s", test.method, test.query, response.Code, response.Body)
		}
	}
}

func TestATrackerThatHasNotStartedIsLeftOut(t *testing.T) {
	handler := NewHandler(nil, map[string]*tracker.Tracker{"later": nil})
	for query, want := range map[string]int{"/": http.StatusOK, "/?observer=shop/web": http.StatusNotFound} {
		recorder := httptest.NewRecorder()
		if handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, query, nil)); recorder.Code != want {
			t.Errorf("%s: got %d, want %d", query, recorder.Code, want)
		}
	}
}
