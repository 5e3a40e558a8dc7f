package adoption_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
)

// listedSecrets describes what a List gives, in the order of the names.
func listedSecrets(t *testing.T, c client.Reader, options ...client.ListOption) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	var list corev1.SecretList
	must(t, c.List(ctx, &list, options...))
	var all []string
	for _, secret := range list.Items {
		text := secret.Name + "=" + string(secret.Data["key"])
		if secret.DeletionTimestamp != nil {
			text += " terminating"
		}
		all = append(all, text)
	}
	slices.Sort(all)
	return strings.Join(all, ",")
}

func TestAnInformerThatIsBehindHoldsUpNoReadAfterAWrite(t *testing.T) {
	t.Parallel()
	var lag testenv.Lag
	namespace := env.Namespace(t)
	putSecret(t, namespace, "blue", "1", map[string]string{"colour": "blue"})
	putSecret(t, namespace, "red", "1", map[string]string{"colour": "red"})
	o := newManaged(t, lag.Config(env.Config(), "secrets"), confinedTo(namespace))
	must(t, o.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "value", secretValue))
	c := o.started()
	lists := func(want string, options ...client.ListOption) {
		t.Helper()
		if got := listedSecrets(t, c, options...); got != want {
			t.Errorf("a List with %v gave %q, want %q", options, got, want)
		}
	}
	lists("blue=1,red=1")

	defer lag.Hold()() // the informer gets nothing more
	red := &corev1.Secret{}
	must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "red"}, red))
	red.Data["key"] = []byte("2")
	must(t, c.Update(t.Context(), red))
	lists("blue=1", client.MatchingLabels{"colour": "blue"})
	lists("red=2", client.MatchingLabels{"colour": "red"})
	lists("blue=1", client.MatchingFields{"value": "1"})
	lists("red=2", client.MatchingFields{"value": "2"})

	must(t, c.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "green"}, Data: red.Data}))
	must(t, c.Delete(t.Context(), red))
	lists("blue=1,green=2")
	for name, want := range map[string]string{"blue": "", "green": "", "red": "not found"} {
		if err := c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &corev1.Secret{}); class(err) != want {
			t.Errorf("a Get of %s gave %v, want %q", name, err, want)
		}
	}
}

func TestAReadAfterDeleteAllOfShowsWhatItDid(t *testing.T) {
	withAndWithoutAnInformer(t, func(t *testing.T, informer bool) {
		for name, failsHalfway := range map[string]bool{"finalizers": false, "a failure halfway": true} {
			t.Run(name, func(t *testing.T) {
				namespace, lag := env.Namespace(t), testenv.Lag{Delay: 500 * time.Millisecond}
				o := newManaged(t, lag.Config(env.Config(), "secrets"), confinedTo(namespace))
				if informer {
					o.informOf(&corev1.Secret{})
				}
				create := func(name string, finalizers ...string) *corev1.Secret {
					secret, err := env.Kube.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers}}, metav1.CreateOptions{})
					must(t, err)
					return secret
				}
				first := create("a")
				create("b", "example.com/hold")
				c := o.started()
				if got := listedSecrets(t, c); got != "a=,b=" {
					t.Fatalf("at first a List gave %q", got)
				}

				options, want := []client.DeleteAllOfOption{client.InNamespace(namespace)}, "b= terminating"
				if failsHalfway { // the precondition holds for the first object only
					options, want = append(options, client.Preconditions{UID: &first.UID}), "b="
				}
				if err := c.DeleteAllOf(t.Context(), &corev1.Secret{}, options...); apierrors.IsConflict(err) != failsHalfway {
					t.Fatalf("DeleteAllOf gave %v", err)
				}
				if got := listedSecrets(t, c); got != want {
					t.Errorf("a List gave %q, want %q; the server has %q", got, want, listedSecrets(t, o.GetAPIReader(), client.InNamespace(namespace)))
				}
			})
		}
	})
}

func TestAListOfAClusterScopedKindInANamespaceIsEmpty(t *testing.T) {
	withAndWithoutAnInformer(t, func(t *testing.T, informer bool) {
		zones := objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Kind: "Zone", ClusterScoped: true}), ""}
		zones.create("north", `"spec": {}`)
		for name, o := range map[string]*operator{"ours": newManaged(t, env.Config(), confinedTo()), "stock": newStock(t, env.Config(), confinedTo())} {
			if informer {
				o.informOf(zones.empty())
			}
			o.started()
			for namespace, want := range map[string]int{"": 1, "default": 0} {
				list := zones.emptyList()
				if must(t, o.GetCache().List(t.Context(), list, client.InNamespace(namespace))); len(list.Items) != want {
					t.Errorf("%s: a List in %q has %d objects, want %d", name, namespace, len(list.Items), want)
				}
			}
		}
	})
}

func TestABridgedListerOfANamespaceHasNoClusterScopedObject(t *testing.T) {
	t.Parallel()
	zones := objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Kind: "Zone", ClusterScoped: true}), ""}
	zones.create("north", address("http://north"))
	ctx := withFactory(t, env.Config())
	_, lister, err := bridge.NewInformerFactory(ctx, &duckv1.AddressableType{}).Get(ctx, zones.crd.GVR())
	must(t, err)
	if found, err := lister.List(labels.Everything()); err != nil || len(found) != 1 {
		t.Errorf("the lister of the cluster has %d objects (%v), want 1", len(found), err)
	}
	if found, err := lister.ByNamespace("default").List(labels.Everything()); err != nil || len(found) != 0 {
		t.Errorf("the lister of a namespace has %d objects (%v), want none", len(found), err)
	}
}

func TestTheClientReadsWithNoRightToWatch(t *testing.T) {
	withAndWithoutAnInformer(t, func(t *testing.T, informer bool) {
		id, namespace := env.Identity(t), env.Namespace(t)
		id.Grant(t, namespace, testenv.Rule(corev1.Resource("secrets"), "get", "list"))
		putSecret(t, namespace, "wanted", "1", nil)
		o := newManaged(t, id.Config(), confinedTo(namespace))
		if informer {
			o.informOf(&corev1.Secret{})
		}
		c := o.started()
		value := func() string {
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
			defer cancel()
			var secret corev1.Secret
			must(t, c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "wanted"}, &secret))
			return string(secret.Data["key"]) + " " + listedSecrets(t, c)
		}
		if got := value(); got != "1 wanted=1" {
			t.Fatalf("the first reads gave %q", got)
		}
		putSecret(t, namespace, "wanted", "2", nil)
		becomes(t, "what is read", "2 wanted=2", value)
	})
}

func TestTheClientReadsAKindThatCannotBeWatched(t *testing.T) {
	t.Parallel()
	c := newManaged(t, env.Config(), confinedTo()).started()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	var etcd corev1.ComponentStatus // it is the built-in kind that has get and list, but no watch
	if must(t, c.Get(ctx, client.ObjectKey{Name: "etcd-0"}, &etcd)); len(etcd.Conditions) == 0 {
		t.Errorf("read %+v", etcd)
	}
}

// putLargeSecrets makes more than an informer keeps the data of, and returns their values by name.
func putLargeSecrets(t *testing.T, namespace string) map[string]string {
	values := map[string]string{}
	for i := range 40 {
		name, data := "large"+strconv.Itoa(i), make([]byte, 256<<10)
		_, _ = rand.Read(data) // it cannot fail
		values[name] = string(data)
		putSecret(t, namespace, name, values[name], nil)
	}
	return values
}

func TestTheObjectsOfAnInformerStayReadableThroughAnOutageUnlessDropped(t *testing.T) {
	t.Parallel()
	namespace, through := env.Namespace(t), env.Proxy(t)
	large := putLargeSecrets(t, namespace)
	for _, name := range []string{"read", "unread"} {
		putSecret(t, namespace, name, "1", map[string]string{"small": ""})
	}
	o := newManaged(t, through.Config(env.Config()), confinedTo(namespace), duck.WithStalenessBound(5*time.Second)).withParent(namespace)
	o.informOf(&corev1.Secret{})
	o.informOf(o.parents.empty())
	c := o.started()
	key := func(name string) client.ObjectKey { return client.ObjectKey{Namespace: namespace, Name: name} }
	whole := func(ctx context.Context, name string) error {
		var secret corev1.Secret
		err := c.Get(ctx, key(name), &secret)
		if err == nil && string(secret.Data["key"]) != large[name] || apierrors.IsNotFound(err) {
			t.Errorf("a Get of %s gave %d bytes that are not its data, and %v", name, len(secret.Data["key"]), err)
		}
		return err
	}
	must(t, c.Get(t.Context(), key("read"), &corev1.Secret{}))
	must(t, whole(t.Context(), "large0"))
	// A kind with no informer says when the outage has passed the staleness bound.
	onDemand := func() error { return c.Get(t.Context(), key("absent"), &corev1.ConfigMap{}) }
	becomes(t, "the read on demand", "not found", func() string { return class(onDemand()) })

	through.SetDown(true)
	becomes(t, "the read on demand is unavailable", true, func() bool { return errors.Is(onDemand(), duck.ErrUnavailable) })
	must(t, o.GetCache().Get(t.Context(), key("parent"), o.parents.empty()))
	must(t, whole(t.Context(), "large0"))
	if got := listedSecrets(t, c, client.HasLabels{"small"}); got != "read=1,unread=1" {
		t.Errorf("a List gave %q", got)
	}
	if err := c.Get(t.Context(), key("absent"), &corev1.Secret{}); !apierrors.IsNotFound(err) {
		t.Errorf("a Get of an absent Secret gave %v", err)
	}
	// A read of a dropped object may wait or fail, but it gives no wrong answer.
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var reads sync.WaitGroup
	for name := range large {
		reads.Go(func() { _ = whole(ctx, name) })
	}
	reads.Wait()

	through.SetDown(false)
	for name := range large {
		testenv.Eventually(t, func() error { return whole(t.Context(), name) })
	}
}

func TestAKindIsDownloadedOnceHoweverManyControllersWatchIt(t *testing.T) {
	t.Parallel()
	const controllers = 4
	namespace := env.Namespace(t)
	count := len(putLargeSecrets(t, namespace))
	// An index makes the informer start with the cache, before any controller has added a handler.
	for _, indexed := range []bool{false, true} {
		t.Run(fmt.Sprint("indexed=", indexed), func(t *testing.T) {
			t.Parallel()
			through := env.Proxy(t)
			o := newManaged(t, through.Config(env.Config()), confinedTo(namespace)).withParent(namespace)
			if indexed {
				must(t, o.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "first", func(o client.Object) []string {
					return []string{secretValue(o)[0][:1]}
				}))
			}
			var whole, passes atomic.Int32
			for range controllers {
				counting := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, secret client.Object) []ctrl.Request {
					if secretValue(secret)[0] != "" {
						whole.Add(1)
					}
					return nil
				})
				must(t, ctrl.NewControllerManagedBy(o).For(o.parents.empty()).Owns(&corev1.Secret{}).Watches(&corev1.Secret{}, counting).
					Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
						passes.Add(1)
						return ctrl.Result{}, nil
					})))
			}
			o.start()
			becomes(t, "the number of passes", controllers, passes.Load)
			becomes(t, "the number of whole Secrets that the handlers got", int32(controllers*count), whole.Load)

			for _, resource := range []string{"secrets", o.parents.crd.GVR().Resource} {
				// A server that does not stream refuses the first request, and then answers in pages.
				if downloads := through.Requests(proxy.Resource(resource), func(r proxy.Request) bool {
					return r.Status < 300 && !proxy.Resuming(r) && !r.Query.Has("continue")
				}); len(downloads) != 1 {
					t.Errorf("%d downloads of %s: %v", len(downloads), resource, downloads)
				}
			}
		})
	}
}
