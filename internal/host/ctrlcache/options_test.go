package ctrlcache

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	podKind  = corev1.SchemeGroupVersion.WithKind("Pod")
	nodeKind = corev1.SchemeGroupVersion.WithKind("Node")
)

// complete adds what the manager does. The mapper knows only pods and nodes.
func complete(opts cache.Options) cache.Options {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(podKind, meta.RESTScopeNamespace)
	mapper.Add(nodeKind, meta.RESTScopeRoot)
	opts.Scheme, opts.Mapper = scheme.Scheme, mapper
	return opts
}

func mustOptions(t *testing.T, opts cache.Options) options {
	t.Helper()
	o, err := newOptions(complete(opts))
	must(t, err)
	return o
}

func from(origin string) labels.Selector { return labels.SelectorFromSet(labels.Set{"from": origin}) }

func forPods(by cache.ByObject) map[client.Object]cache.ByObject {
	return map[client.Object]cache.ByObject{&corev1.Pod{}: by}
}

func TestOptionsAreDefaultedInControllerRuntimesOrder(t *testing.T) {
	defaults := map[string]cache.Config{"a": {LabelSelector: from("namespace")}, "b": {}}
	for name, c := range map[string]struct {
		opts        cache.Options
		pods, nodes string
	}{
		"none": {cache.Options{}, "map[:|]", "map[:|]"},
		"defaults": {
			cache.Options{DefaultLabelSelector: from("all"), DefaultNamespaces: defaults},
			"map[a:from=namespace| b:from=all|]", "map[:from=all|]",
		},
		"a kind comes after a namespace that it inherits": {
			cache.Options{DefaultNamespaces: defaults, ByObject: forPods(cache.ByObject{Label: from("kind")})},
			"map[a:from=namespace| b:from=kind|]", "map[:|]",
		},
		"a kind's namespaces": {
			cache.Options{DefaultNamespaces: defaults, ByObject: forPods(cache.ByObject{Namespaces: map[string]cache.Config{"a": {}, "c": {LabelSelector: from("both")}}})},
			"map[a:from=namespace| c:from=both|]", "map[:|]",
		},
		"no namespaces are all": {
			cache.Options{DefaultNamespaces: defaults, ByObject: forPods(cache.ByObject{Namespaces: map[string]cache.Config{}})},
			"map[:|]", "map[:|]",
		},
		"everything undoes a default": {
			cache.Options{DefaultLabelSelector: from("all"), ByObject: forPods(cache.ByObject{Label: labels.Everything()})},
			"map[:|]", "map[:from=all|]",
		},
		"the other namespaces": {
			cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("x", "y"), DefaultNamespaces: map[string]cache.Config{cache.AllNamespaces: {}, "a": {}, "b": {}}},
			"map[:|metadata.namespace!=a,metadata.namespace!=b,x=y a:|x=y b:|x=y]", "map[:|x=y]",
		},
	} {
		o := mustOptions(t, c.opts)
		describe := func(all configs) string {
			selectors := map[string]string{}
			for namespace, scope := range all.scopes() {
				selectors[namespace] = both(scope.Labels, nil).String() + "|" + scope.Fields.String()
			}
			return fmt.Sprint(selectors)
		}
		if pods, nodes := describe(o.configsOf(podKind, true)), describe(o.configsOf(nodeKind, false)); pods != c.pods || nodes != c.nodes {
			t.Errorf("%s: pods have %s and nodes %s, want %s and %s", name, pods, nodes, c.pods, c.nodes)
		}
	}
}

func TestAScopeHasItsResyncPeriodWithinATenthAndItsBookmarks(t *testing.T) {
	for _, c := range []struct {
		opts        cache.Options
		period      time.Duration
		noBookmarks bool
	}{
		{cache.Options{}, 10 * time.Hour, false},
		{cache.Options{SyncPeriod: new(time.Hour), DefaultEnableWatchBookmarks: new(false)}, time.Hour, true},
		{cache.Options{
			SyncPeriod: new(time.Hour), DefaultEnableWatchBookmarks: new(false),
			ByObject: forPods(cache.ByObject{SyncPeriod: new(time.Duration(0)), EnableWatchBookmarks: new(true)}),
		}, 0, false},
	} {
		for range 100 {
			scope := mustOptions(t, c.opts).configsOf(podKind, true).scopes()[cache.AllNamespaces]
			if (scope.Resync-c.period).Abs() > c.period/10 || scope.NoBookmarks != c.noBookmarks {
				t.Fatalf("the period is %v and NoBookmarks %v, want %v and %v", scope.Resync, scope.NoBookmarks, c.period, c.noBookmarks)
			}
		}
	}
}

func TestAMistakeInByObjectIsNamed(t *testing.T) {
	for object, want := range map[client.Object]string{
		&corev1.Node{}:                  "*v1.Node in Cache.ByObject is not namespaced",
		&corev1.Secret{}:                "whether *v1.Secret in Cache.ByObject has namespaces",
		&metav1.PartialObjectMetadata{}: "the kind of *v1.PartialObjectMetadata in Cache.ByObject",
	} {
		_, err := newOptions(complete(cache.Options{ByObject: map[client.Object]cache.ByObject{object: {Namespaces: map[string]cache.Config{"a": {}}}}}))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
