package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllertest"

	"github.com/duckwatch/duckwatch/internal/engine"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCache returns one that has not started, and must make no request.
func newCache(t *testing.T, opts cache.Options, given cache.Cache) *Cache {
	t.Helper()
	offline := &rest.Config{Host: "http://127.0.0.1", Dial: func(context.Context, string, string) (net.Conn, error) {
		t.Error("the cache has made a request")
		return nil, errors.New("offline")
	}}
	factory, err := engine.New(t.Context(), offline, engine.Config{Logger: zap.NewNop().Sugar(), Meters: noop.NewMeterProvider()})
	must(t, err)
	c, err := New(t.Context(), Config{Source: factory, Options: complete(opts), Given: given})
	must(t, err)
	return c
}

// A pass notes why it is woken.
type pass struct{ wakes []source.ChangeType }

func (p *pass) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, source.PassKey{}, p)
}

func (*pass) Observer() types.NamespacedName                            { return types.NamespacedName{Name: "parent"} }
func (*pass) Doubt(error)                                               {}
func (*pass) Doubted() error                                            { return nil }
func (*pass) AtEnd(func())                                              {}
func (*pass) HasPolicy() bool                                           { return false }
func (*pass) Judge(context.Context, source.Query, source.Prepare) error { return nil }
func (p *pass) Wake(_ source.Subscription, change source.Change) {
	p.wakes = append(p.wakes, change.Type)
}

func (p *pass) Depend(q source.Query, _ source.Prepare) (source.Subscription, error) {
	return q.From.Subscribe(q, p), nil
}

func (p *pass) was(t *testing.T, want ...source.ChangeType) {
	t.Helper()
	if !slices.Equal(p.wakes, want) {
		t.Errorf("woken for %v, want %v", p.wakes, want)
	}
}

var web = client.ObjectKey{Namespace: "shop", Name: "web"}

func pod(name, version, origin string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: version, Labels: map[string]string{"from": origin}}}
}

func readsFailWith[E error](t *testing.T, c *Cache) {
	t.Helper()
	for _, err := range []error{c.Get(t.Context(), web, &corev1.Pod{}), c.List(t.Context(), &corev1.PodList{})} {
		if _, ok := errors.AsType[E](err); !ok {
			t.Errorf("got %v, want a %T", err, *new(E))
		}
	}
}

func TestAReadBeforeTheStartFailsWithOrWithoutAnInformer(t *testing.T) {
	c := newCache(t, cache.Options{}, nil)
	readsFailWith[*cache.ErrCacheNotStarted](t, c)
	_, err := c.GetInformer(t.Context(), &corev1.Pod{})
	must(t, err)
	readsFailWith[*cache.ErrCacheNotStarted](t, c)
}

func TestReaderFailOnMissingInformerFailsOnlyWhileThereIsNone(t *testing.T) {
	c := newCache(t, cache.Options{ReaderFailOnMissingInformer: true}, nil)
	readsFailWith[*cache.ErrResourceNotCached](t, c)
	_, err := c.GetInformer(t.Context(), &corev1.Pod{})
	must(t, err)
	readsFailWith[*cache.ErrCacheNotStarted](t, c)
	must(t, c.RemoveInformer(t.Context(), &corev1.Pod{}))
	readsFailWith[*cache.ErrResourceNotCached](t, c)
}

func TestErrorsMatchAClientsPredicatesAndAreTrackedOnlyInAPass(t *testing.T) {
	k := &kind{kindKey: kindKey{gvk: podKind}}
	for _, c := range []struct {
		err     error
		matches func(error) bool
	}{
		{k.missing(web), apierrors.IsNotFound},
		{failure.New(failure.Forbidden, "no right"), apierrors.IsForbidden},
		{failure.New(failure.UnknownKind, "no kind"), meta.IsNoMatchError},
		{failure.New(failure.Unavailable, "no server"), apierrors.IsServiceUnavailable},
	} {
		for ctx, tracked := range map[context.Context]bool{t.Context(): false, new(pass).in(t.Context()): true} {
			got := k.translate(ctx, c.err)
			if !c.matches(got) || failure.AllTracked(got) != tracked || apierrors.IsNotFound(got) != apierrors.IsNotFound(c.err) {
				t.Errorf("%v became %#v; in a pass: %v", c.err, got, tracked)
			}
		}
	}
	if got := k.translate(t.Context(), k.missing(web)); fmt.Sprintf("%T", got) != "*errors.StatusError" {
		t.Errorf("a missing object is a %T, which programs cannot assert", got)
	}
	if got := k.translate(new(pass).in(t.Context()), context.Canceled); failure.AllTracked(got) {
		t.Error("an error that no wake follows is tracked")
	}
}

func TestOnlyAnIndexedFieldsEqualityIsKeptFromTheServer(t *testing.T) {
	k := &kind{indexes: map[string]client.IndexerFunc{"origin": func(o client.Object) []string { return []string{"any", o.GetLabels()["from"]} }}}
	byServer, byIndex := k.splitFields(fields.ParseSelectorOrDie("origin=any,origin==here,spec.nodeName=one,status.phase!=Failed"))
	if got := fields.AndSelectors(byServer...).String(); got != "spec.nodeName=one,status.phase!=Failed" {
		t.Errorf("the server is asked for %q", got)
	}
	if !byIndex(pod("web", "1", "here")) || byIndex(pod("web", "1", "there")) {
		t.Error("the index does not select by all its requirements")
	}
	if byServer, byIndex = k.splitFields(nil); len(byServer) > 0 || !byIndex(pod("web", "1", "there")) {
		t.Error("no selector leaves something out")
	}
}

// givenCache is a program's own. Its reads end with err.
type givenCache struct {
	informertest.FakeInformers
	err error
}

func (g *givenCache) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return g.err
}

func (g *givenCache) informerOf(t *testing.T, example client.Object) *controllertest.FakeInformer {
	t.Helper()
	i, err := g.FakeInformerFor(t.Context(), example)
	must(t, err)
	return i
}

func TestAReadOfTheProgramsOwnCacheIsWokenOnlyByWhatItCovers(t *testing.T) {
	given := &givenCache{}
	c := newCache(t, cache.Options{}, given)
	var byName, byLabel, ofNode pass
	must(t, c.Get(byName.in(t.Context()), web, &corev1.Pod{}))
	must(t, c.List(byLabel.in(t.Context()), &corev1.PodList{}, client.InNamespace("shop"), client.MatchingLabels{"from": "here"}))
	must(t, c.Get(ofNode.in(t.Context()), web, &corev1.Node{})) // a node has no namespace

	pods := given.informerOf(t, &corev1.Pod{})
	pods.Add(pod("other", "1", "there"))
	pods.Add(pod("web", "2", "here"))
	pods.Update(pod("web", "2", "here"), pod("web", "2", "here")) // a resync
	pods.Update(pod("web", "2", "here"), pod("web", "3", "there"))
	pods.Delete(pod("web", "4", "there"))
	given.informerOf(t, &corev1.Node{}).Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	byName.was(t, source.Added, source.Updated, source.Removed)
	byLabel.was(t, source.Added, source.Removed)
	ofNode.was(t, source.Added)
}

func TestRemovingAnInformerOfTheProgramsOwnCacheLosesNoWake(t *testing.T) {
	given := &givenCache{}
	c := newCache(t, cache.Options{}, given)
	var before, after pass
	must(t, c.Get(before.in(t.Context()), web, &corev1.Pod{}))
	must(t, c.RemoveInformer(t.Context(), &corev1.Pod{}))
	if len(given.InformersByGVK) > 0 {
		t.Error("the informer has stayed")
	}
	must(t, c.Get(after.in(t.Context()), web, &corev1.Pod{}))
	given.informerOf(t, &corev1.Pod{}).Add(pod("web", "1", "here"))
	before.was(t, source.Synced)
	after.was(t, source.Added)
}

func TestNoInformerOfTheProgramsOwnCacheStartsForAReadThatNeedsNone(t *testing.T) {
	given := &givenCache{err: &cache.ErrResourceNotCached{GVK: podKind}}
	c := newCache(t, cache.Options{ReaderFailOnMissingInformer: true}, given)
	for _, ctx := range []context.Context{t.Context(), new(pass).in(t.Context())} {
		if err := c.Get(ctx, web, &corev1.Pod{}); !errors.Is(err, given.err) || len(given.InformersByGVK) > 0 {
			t.Errorf("got %v, and the informers %v", err, given.InformersByGVK)
		}
	}
}
