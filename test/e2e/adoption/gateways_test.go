package adoption_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// inTime ends well before a request that has no answer is given up.
func inTime(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func valueOf(ctx context.Context, c client.Reader, namespace, name string) (string, error) {
	var secret corev1.Secret
	err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &secret)
	return string(secret.Data["key"]), err
}

// readPastWidening makes and reads enough Secrets for their namespace to get a wide watch.
func readPastWidening(t *testing.T, c client.Reader, namespace string) {
	t.Helper()
	const count = 24
	for i := range count {
		putSecret(t, namespace, strconv.Itoa(i), "first", nil)
	}
	for i := range count {
		if got, err := valueOf(inTime(t), c, namespace, strconv.Itoa(i)); got != "first" {
			t.Fatalf("read %d gave %q, %v", i, got, err)
		}
	}
}

func TestOwnWritesAreSeenUnderAnyPathPrefix(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{proxy.FleetPrefix, "/api", "/api/v1/namespaces/hub/services/edge/proxy"} {
		var lag testenv.Lag
		namespace := env.Namespace(t)
		config := lag.Config(env.Gateway(t, proxy.Gateway{Prefix: prefix}).Config(env.Config()), "secrets")
		config.Host += "/"
		mgr := newManaged(t, config, confinedTo(namespace))
		c, clientset := mgr.started(), kubernetes.NewForConfigOrDie(mgr.GetConfig())
		there := duck.WithCluster(t.Context(), "edge", config)
		created := 0
		listed := func(ctx context.Context, what string) {
			t.Helper()
			var list corev1.SecretList
			if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil || len(list.Items) != created {
				t.Errorf("under %s, %s: listed %d of %d, %v", prefix, what, len(list.Items), created, err)
			}
		}
		next := func() *corev1.Secret {
			created++
			return named(&corev1.Secret{}, namespace, strconv.Itoa(created))
		}
		listed(t.Context(), "at first")
		release := lag.Hold()
		must(t, c.Create(t.Context(), next()))
		listed(t.Context(), "after the client's Create")
		_, err := clientset.CoreV1().Secrets(namespace).Create(t.Context(), next(), metav1.CreateOptions{})
		must(t, err)
		listed(t.Context(), "after a clientset's Create")
		release()

		listed(there, "at first in another cluster")
		release = lag.Hold()
		must(t, c.Create(there, next()))
		listed(there, "after a Create in another cluster")
		release()
	}
}

func TestNoReadWaitsForAWatchThatHasNothingToSay(t *testing.T) {
	t.Parallel()
	for _, streams := range []bool{true, false} {
		t.Run("streams="+strconv.FormatBool(streams), func(t *testing.T) {
			t.Parallel()
			namespace, gateway := env.Namespace(t), env.Gateway(t, proxy.Gateway{HoldsHeaders: true})
			if !streams {
				gateway.Inject(proxy.Streaming, proxy.RefuseStreaming())
			}
			mgr := newManaged(t, gateway.Config(env.Config()), confinedTo(namespace))
			c := mgr.started()
			readPastWidening(t, c, namespace)
			putSecret(t, namespace, "23", "second", nil)
			becomes(t, "the changed Secret", "second", func() string {
				got, _ := valueOf(t.Context(), c, namespace, "23")
				return got
			})

			_, err := mgr.GetCache().GetInformer(inTime(t), &corev1.ConfigMap{})
			must(t, err)
			must(t, c.List(inTime(t), &corev1.ConfigMapList{}))
		})
	}
}

func TestReadsOfAClusterWhoseWatchesHangFailAfterOneWait(t *testing.T) {
	t.Parallel()
	namespace, gateway := env.Namespace(t), env.Proxy(t)
	gateway.Inject(proxy.Watch, proxy.Hang())
	putSecret(t, namespace, "0", "value", nil)
	c := newManaged(t, env.Config(), confinedTo(namespace)).started()
	// One wait of 5 seconds for each of these names would take far longer.
	there := duck.WithCluster(inTime(t), "edge", gateway.Config(env.Config()))
	for i := range 24 {
		if _, err := valueOf(there, c, namespace, strconv.Itoa(i)); !errors.Is(err, duck.ErrUnavailable) {
			t.Fatalf("read %d gave %v", i, err)
		}
	}
	gateway.Heal()
	gateway.ResetConnections()
	becomes(t, "the Secret", "value", func() string {
		got, _ := valueOf(duck.WithCluster(t.Context(), "edge", gateway.Config(env.Config())), c, namespace, "0")
		return got
	})
}

func TestAFirstReadFindsAnObjectThatTheServersCacheLacks(t *testing.T) {
	t.Parallel()
	for _, verbs := range [][]string{{"get", "list", "watch"}, {"list", "watch"}} {
		namespace, through, id := env.Namespace(t), env.Proxy(t), env.Identity(t)
		id.Grant(t, namespace, testenv.Rule(corev1.Resource("secrets"), verbs...))
		lag := testenv.Lag{Only: func(r *http.Request) bool { return !r.URL.Query().Has("fieldSelector") }}
		config := lag.Config(through.Config(id.Config()), "secrets")
		// The server answers from the oldest state that a request allows.
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return testenv.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				if query := r.URL.Query(); !query.Has("watch") && query.Has("resourceVersionMatch") {
					query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
					r = r.Clone(r.Context())
					r.URL.RawQuery = query.Encode()
				}
				return next.RoundTrip(r)
			})
		})
		c := newManaged(t, config, confinedTo(namespace)).started()
		readPastWidening(t, c, namespace)
		t.Cleanup(lag.Hold())

		putSecret(t, namespace, "new", "value", nil)
		if got, err := valueOf(inTime(t), c, namespace, "new"); got != "value" {
			t.Errorf("with the verbs %v, the first read gave %q, %v", verbs, got, err)
		}
		for _, read := range []string{"first", "second"} {
			through.ClearLog()
			if _, err := valueOf(inTime(t), c, namespace, "absent"); !apierrors.IsNotFound(err) {
				t.Errorf("with the verbs %v, the %s read of an absent name gave %v", verbs, read, err)
			}
		}
		if requests := through.Requests(func(r proxy.Request) bool { return r.Name == "absent" }); len(requests) > 0 {
			t.Errorf("a repeated read made the requests %v", requests)
		}
	}
}

func TestAGatewaysErrorIsNeverTakenForAbsence(t *testing.T) {
	t.Parallel()
	namespace, gateway := env.Namespace(t), env.Proxy(t)
	builds := newKind(t, "Build", namespace)
	builds.create("one", image("1"))
	config, options := gateway.Config(env.Config()), confinedTo(namespace)
	mgr := newManaged(t, config, options)
	c, factory := mgr.started(), withFactory(t, config)
	object := func(name string) *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		u.SetGroupVersionKind(builds.crd.GVK())
		return named(u, namespace, name)
	}
	patch := client.RawPatch(types.MergePatchType, []byte("{}"))
	requests := map[string]func(name string) error{
		"Finalize": func(name string) error {
			outcome := error(apierrors.NewNotFound(builds.crd.Resource(), name))
			err := tracker.New(factory, func(types.NamespacedName) {}).Observe(factory, types.NamespacedName{Namespace: namespace, Name: "web"}, func(ctx context.Context) error {
				return tracker.Finalize(ctx, builds.ref(name), func(*build) error { outcome = nil; return nil })
			})
			return cmp.Or(err, outcome)
		},
	}
	for where, ctx := range map[string]context.Context{"at home": t.Context(), "in another cluster": duck.WithCluster(t.Context(), "edge", config)} {
		requests["the API reader's Get "+where] = func(name string) error {
			return mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(object(name)), object(name))
		}
		requests["Patch "+where] = func(name string) error { return c.Patch(ctx, object(name), patch) }
		requests["Status().Patch "+where] = func(name string) error { return c.Status().Patch(ctx, object(name), patch) }
		requests["Delete "+where] = func(name string) error { return c.Delete(ctx, object(name)) }
	}
	for what, request := range requests {
		testenv.Eventually(t, func() error { // discovery follows a new CRD a moment later
			if err := request("absent"); !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s of an absent object gave %w", what, err)
			}
			return nil
		})
	}

	for answer, fault := range proxy.GatewayErrors("one") {
		for to, match := range map[string]proxy.Match{"everything": proxy.Any, "the kind": proxy.Resource(builds.crd.GVR().Resource)} {
			injection := gateway.Inject(match, fault)
			var asking sync.WaitGroup
			for what, request := range requests {
				asking.Go(func() {
					if err := request("one"); err == nil || apierrors.IsNotFound(err) || meta.IsNoMatchError(err) || errors.Is(err, duck.ErrUnknownKind) {
						t.Errorf("with %s for %s, %s gave %v", answer, to, what, err)
					}
				})
			}
			asking.Wait()
			injection.Remove()
		}
	}

	// The objects of a kind that has gone are absent, though the server's 404 does not name them.
	env.RemoveCRD(t, builds.crd)
	testenv.Eventually(t, func() error {
		if err := requests["Delete at home"]("one"); !apierrors.IsNotFound(err) {
			return fmt.Errorf("with the kind gone, Delete gave %w", err)
		}
		return nil
	})
}
