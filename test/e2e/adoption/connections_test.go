package adoption_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	applyappsv1 "k8s.io/client-go/applyconfigurations/apps/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func named[T client.Object](object T, namespace, name string) T {
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

type request struct {
	name string
	make func(context.Context, client.Client) error
}

// everyRequest returns one for each verb and subresource of a client. They succeed in this order in an empty namespace.
func everyRequest(namespace string) []request {
	secret := func() *corev1.Secret { return named(&corev1.Secret{}, namespace, "written") }
	deployment := func() *appsv1.Deployment {
		d, labels := named(&appsv1.Deployment{}, namespace, "written"), map[string]string{"app": "written"}
		d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
		d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app", Image: "app"}}
		return d
	}
	account := func() *corev1.ServiceAccount { return named(&corev1.ServiceAccount{}, namespace, "written") }
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"patched":"yes"}}}`))
	return []request{
		{"Create", func(ctx context.Context, c client.Client) error { return c.Create(ctx, secret()) }},
		{"Update", func(ctx context.Context, c client.Client) error { return c.Update(ctx, secret()) }},
		{"Patch", func(ctx context.Context, c client.Client) error { return c.Patch(ctx, secret(), patch) }},
		{"Apply", func(ctx context.Context, c client.Client) error {
			return c.Apply(ctx, applycorev1.Secret("applied", namespace), client.FieldOwner("test"))
		}},
		{"Delete", func(ctx context.Context, c client.Client) error { return c.Delete(ctx, secret()) }},
		{"DeleteAllOf", func(ctx context.Context, c client.Client) error {
			return c.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(namespace))
		}},
		{"Create of a Deployment", func(ctx context.Context, c client.Client) error { return c.Create(ctx, deployment()) }},
		{"Status().Update", func(ctx context.Context, c client.Client) error { return c.Status().Update(ctx, deployment()) }},
		{"Status().Patch", func(ctx context.Context, c client.Client) error { return c.Status().Patch(ctx, deployment(), patch) }},
		{"Status().Apply", func(ctx context.Context, c client.Client) error {
			return c.Status().Apply(ctx, applyappsv1.Deployment("written", namespace), client.FieldOwner("test"))
		}},
		{"Get of scale", func(ctx context.Context, c client.Client) error {
			return c.SubResource("scale").Get(ctx, deployment(), &autoscalingv1.Scale{})
		}},
		{"Update of scale", func(ctx context.Context, c client.Client) error {
			return c.SubResource("scale").Update(ctx, deployment(), client.WithSubResourceBody(&autoscalingv1.Scale{}))
		}},
		{"Create of a ServiceAccount", func(ctx context.Context, c client.Client) error { return c.Create(ctx, account()) }},
		{"Create of a token", func(ctx context.Context, c client.Client) error {
			return c.SubResource("token").Create(ctx, account(), &authenticationv1.TokenRequest{})
		}},
	}
}

func TestEveryRequestOfTheManagersClientIsMadeAsTheTenant(t *testing.T) {
	t.Parallel()
	namespace, nobody := env.Namespace(t), env.Identity(t)
	c := newManaged(t, env.Config(), confinedTo(namespace)).started()
	requests := append(everyRequest(namespace), request{"Create of a ClusterRole", func(ctx context.Context, c client.Client) error {
		return c.Create(ctx, named(&rbacv1.ClusterRole{}, "", namespace))
	}})
	for _, each := range requests {
		if err := each.make(actingAs(t.Context(), nobody.User), c); !apierrors.IsForbidden(err) {
			t.Fatalf("%s as a user with no rights gave %v", each.name, err)
		}
		must(t, each.make(t.Context(), c))
	}
}

func TestAContextNamesOneClusterForReadsAndWrites(t *testing.T) {
	t.Parallel()
	edge := testenv.New(t)
	// both returns a namespace that each cluster has.
	both := func(t *testing.T) string { return edge.CreateNamespace(t, env.Namespace(t)) }
	there := func(ctx context.Context) context.Context { return duck.WithCluster(ctx, "edge", edge.Config()) }

	t.Run("every verb and subresource goes there, as the context's user", func(t *testing.T) {
		namespace, home := both(t), env.Proxy(t)
		c := newManaged(t, home.Config(env.Config()), confinedTo(namespace)).started()
		for _, each := range everyRequest(namespace) {
			if err := each.make(actingAs(there(t.Context()), "nobody"), c); !apierrors.IsForbidden(err) {
				t.Errorf("%s as a user with no rights gave %v", each.name, err)
			}
			if err := each.make(there(t.Context()), c); err != nil {
				t.Errorf("%s: %v", each.name, err)
			}
		}
		if sent := home.Requests(func(r proxy.Request) bool { return !proxy.Discovery(r) }); len(sent) > 0 {
			t.Errorf("the manager's own cluster got %v", sent)
		}
	})

	t.Run("kinds are mapped as they are there, and the client's options hold", func(t *testing.T) {
		namespace, onlyThere := both(t), edge.InstallCRD(t, testenv.CRD{Kind: "Remote"})
		options := confinedTo(namespace)
		options.Client.DryRun = new(true)
		o := newManaged(t, env.Config(), options)
		object := named(&unstructured.Unstructured{}, namespace, "dry")
		object.SetGroupVersionKind(onlyThere.GVK())
		must(t, o.started().Create(there(t.Context()), object))
		if err := o.GetAPIReader().Get(there(t.Context()), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			t.Errorf("after a dry run, the API reader gave %v", err)
		}
		object.SetGroupVersionKind(newKind(t, "OnlyAtHome", namespace).crd.GVK())
		if err := o.GetClient().Create(there(t.Context()), object); !meta.IsNoMatchError(err) {
			t.Errorf("a kind that only the manager's own cluster has gave %v", err)
		}
	})

	t.Run("a client that cannot follow the context fails", func(t *testing.T) {
		namespace := both(t)
		kube, err := kubernetes.NewForConfig(newManaged(t, env.Config(), confinedTo(namespace)).GetConfig())
		must(t, err)
		if _, err := kube.CoreV1().Secrets(namespace).Create(there(t.Context()), named(&corev1.Secret{}, namespace, "a"), metav1.CreateOptions{}); err == nil {
			t.Error("a Secret for another cluster was created in the manager's own")
		}
	})

	t.Run("a second manager keeps to its own cluster", func(t *testing.T) {
		namespace := both(t)
		putSecret(t, namespace, "copied", "1", nil)
		hub := newManaged(t, env.Config(), confinedTo(namespace)).withParent(namespace)
		spoke := newManaged(t, edge.Config(), confinedTo(namespace)).started()
		contexts := make(chan context.Context, 1)
		_, outcome := hub.reading(func(ctx context.Context) (string, error) {
			select {
			case contexts <- ctx:
			default:
			}
			result, err := controllerutil.CreateOrUpdate(ctx, spoke, named(&corev1.Secret{}, namespace, "copied"), func() error { return nil })
			return string(result), err
		})
		hub.start()
		exists := func() bool {
			_, err := edge.Kube.CoreV1().Secrets(namespace).Get(t.Context(), "copied", metav1.GetOptions{})
			return err == nil
		}
		becomes(t, "the copy exists", true, exists)
		becomes(t, "the last outcome", "unchanged", outcome)

		// The read of the spoke has subscribed there.
		must(t, edge.Kube.CoreV1().Secrets(namespace).Delete(t.Context(), "copied", metav1.DeleteOptions{}))
		becomes(t, "the copy exists again", true, exists)

		putSecret(t, namespace, "only-here", "1", nil)
		options, ofHub := confinedTo(namespace), <-contexts
		options.BaseContext = func() context.Context { return ofHub }
		if err := newManaged(t, edge.Config(), options).started().Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "only-here"}, &corev1.Secret{}); !apierrors.IsNotFound(err) {
			t.Errorf("a manager made in a pass of the hub read the hub's Secret: %v", err)
		}
	})

	t.Run("a tracked read there may leave the observer's namespace", func(t *testing.T) {
		o := newManaged(t, env.Config(), confinedTo()).withParent(env.Namespace(t))
		_, seen := o.reading(func(ctx context.Context) (string, error) {
			ref := tracker.Reference{APIVersion: "v1", Kind: "Service", Namespace: metav1.NamespaceDefault, Name: "kubernetes"}
			_, atHome := tracker.Get[corev1.Service](ctx, ref)
			_, err := tracker.Get[corev1.Service](there(ctx), ref)
			return tracker.Reason(atHome) + " at home", err
		})
		o.start()
		becomes(t, "the reads", "Refused at home", seen)
	})

	t.Run("writes cost no further request, and are read back", func(t *testing.T) {
		for _, writer := range []string{"the manager's client", "a client with ObserveWrites"} {
			namespace, home, remote := both(t), env.Proxy(t), edge.Proxy(t)
			config := remote.Config(edge.Config())
			ctx := withFactory(t, home.Config(env.Config()))
			options := confinedTo(namespace)
			options.BaseContext = func() context.Context { return ctx }
			reader := newManaged(t, home.Config(env.Config()), options).started()
			c, toEdge := reader, duck.WithCluster(ctx, "edge", config)
			if writer != "the manager's client" {
				observed := rest.CopyConfig(config)
				observed.Wrap(duck.ObserveWrites)
				var err error
				c, err = client.New(observed, client.Options{})
				must(t, err)
			}
			secret := named(&corev1.Secret{}, namespace, "counter")
			putSecret(t, namespace, secret.Name, "home", nil)
			must(t, c.Create(toEdge, secret))
			for _, each := range []context.Context{ctx, toEdge} {
				must(t, reader.Get(each, client.ObjectKeyFromObject(secret), &corev1.Secret{}))
			}
			home.ClearLog()
			remote.ClearLog()
			for n := range 30 {
				secret.Data = map[string][]byte{"key": []byte(strconv.Itoa(n))}
				must(t, c.Update(toEdge, secret))
				var read corev1.Secret
				if must(t, reader.Get(toEdge, client.ObjectKeyFromObject(secret), &read)); read.ResourceVersion != secret.ResourceVersion {
					t.Fatalf("with %s, the read after write %d is older", writer, n)
				}
			}
			if lists := append(home.Requests(proxy.List), remote.Requests(proxy.List)...); len(lists) > 0 {
				t.Errorf("30 writes with %s cost %d LISTs", writer, len(lists))
			}
		}
	})
}

func TestAServerBehindATunnelCannotPlantAnObjectInTheHomeCache(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	putSecret(t, namespace, "wanted", "true", nil)
	// It answers at the same address and path as the home cluster, with a version that is far ahead.
	tenant := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Secret","data":{"key":"ZmFsc2U="},"metadata":{"namespace":%q,"name":"wanted","uid":"1","resourceVersion":"999999999"}}`, namespace)
	}))
	t.Cleanup(tenant.Close)
	tunnel := &rest.Config{Host: env.Config().Host, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	tunnel.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, tenant.Listener.Addr().String())
	}
	tunnel.Wrap(duck.ObserveWrites)
	kube, err := kubernetes.NewForConfig(tunnel)
	must(t, err)

	o := newManaged(t, env.Config(), confinedTo(namespace)).withParent(namespace)
	_, read := o.reading(func(ctx context.Context) (string, error) {
		before, err := o.secretReader()(ctx)
		if err == nil {
			_, err = kube.CoreV1().Secrets(namespace).Update(ctx, named(&corev1.Secret{}, namespace, "wanted"), metav1.UpdateOptions{})
		}
		if err != nil {
			return "", err
		}
		after, err := o.secretReader()(ctx)
		return before + " " + after, err
	})
	o.start()
	becomes(t, "what was read before and after the write", "true true", read)
}
