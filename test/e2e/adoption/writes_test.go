package adoption_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

type loseKey struct{}

// losing returns a context whose writes reach the server, and whose answers are lost.
func losing(ctx context.Context) context.Context { return context.WithValue(ctx, loseKey{}, true) }

func withLosses(config *rest.Config) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testenv.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil && r.Method != http.MethodGet && r.Context().Value(loseKey{}) != nil {
				return nil, errors.Join(io.ErrUnexpectedEOF, resp.Body.Close())
			}
			return resp, err
		})
	})
	return config
}

// describe sums up Pods in a way that shows each of podWrites.
func describe(pods ...corev1.Pod) string {
	var all []string
	for _, pod := range pods {
		text := strings.TrimSuffix(pod.GenerateName, "-") + pod.Annotations["step"] + pod.Status.Message
		if pod.DeletionTimestamp != nil {
			text += " terminating"
		}
		all = append(all, text)
	}
	slices.Sort(all)
	return strings.Join(all, ",")
}

// A podWrite is one write, with what the Pod "web" and the selector app=web show after it.
type podWrite struct {
	name, get, list string
	write           func(context.Context, client.Client) error
}

func podWrites(namespace string) []podWrite {
	key := metav1.ObjectMeta{Namespace: namespace, Name: "web"}
	pod := func(name, generateName, step string) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Name: name, GenerateName: generateName,
				Labels: map[string]string{"app": "web"}, Annotations: map[string]string{"step": step},
			},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}
	}
	merge := func(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }
	patch := func(as func() client.Object, text string, opts ...client.PatchOption) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error { return c.Patch(ctx, as(), merge(text), opts...) }
	}
	typed := func() client.Object { return &corev1.Pod{ObjectMeta: key} }
	partial := func() client.Object {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: key}
	}
	untyped := func() client.Object {
		return &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{"namespace": namespace, "name": "web"},
		}}
	}
	lost := func(write func(context.Context, client.Client) error) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error {
			if err := write(losing(ctx), c); !errors.Is(err, io.ErrUnexpectedEOF) {
				return errors.Join(errors.New("the answer was not lost"), err)
			}
			return nil
		}
	}
	create := func(name, generateName, step string, opts ...client.CreateOption) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error {
			return c.Create(ctx, pod(name, generateName, step), opts...)
		}
	}
	remove := func(opts ...client.DeleteOption) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error { return c.Delete(ctx, typed(), opts...) }
	}
	removeAll := func(ctx context.Context, c client.Client) error {
		return c.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(namespace), client.MatchingLabels{"app": "web"})
	}
	return []podWrite{
		{"a dry create", "NotFound", "", create("web", "", "0", client.DryRunAll)},
		{"a create", "1", "1", create("web", "", "1")},
		{"an update", "2", "2", func(ctx context.Context, c client.Client) error {
			current, err := env.Kube.CoreV1().Pods(namespace).Get(ctx, "web", metav1.GetOptions{})
			current.Annotations["step"] = "2"
			return errors.Join(err, c.Update(ctx, current))
		}},
		{"a dry patch", "2", "2", patch(typed, `{"metadata": {"annotations": {"step": "0"}}}`, client.DryRunAll)},
		{"a patch in JSON", "3", "3", patch(untyped, `{"metadata": {"annotations": {"step": "3"}}}`)},
		{"a patch of metadata", "4", "4", patch(partial, `{"metadata": {"annotations": {"step": "4"}}}`)},
		{"an apply", "5", "5", func(ctx context.Context, c client.Client) error {
			return c.Apply(ctx, applycorev1.Pod("web", namespace).WithAnnotations(map[string]string{"step": "5"}), client.FieldOwner("test"), client.ForceOwnership)
		}},
		{"a status write", "5!", "5!", func(ctx context.Context, c client.Client) error {
			return c.Status().Patch(ctx, typed(), merge(`{"status": {"message": "!"}}`))
		}},
		{"leaving the selector", "5!", "", patch(typed, `{"metadata": {"labels": {"app": "other"}}}`)},
		{"entering it, with a lost answer", "5!", "5!", lost(patch(typed, `{"metadata": {"labels": {"app": "web"}, "finalizers": ["example.com/hold"]}}`))},
		{"a dry delete", "5!", "5!", remove(client.DryRunAll)},
		{"a delete that a finalizer holds up", "5! terminating", "5! terminating", remove()},
		{"taking the finalizer away", "NotFound", "", patch(typed, `{"metadata": {"finalizers": null}}`)},
		{"a create with a lost answer", "6", "6", lost(create("web", "", "6"))},
		{"a delete", "NotFound", "", remove()},
		{"a generated name", "NotFound", "a", create("", "a-", "")},
		{"a generated name with a lost answer", "NotFound", "a,b", lost(create("", "b-", ""))},
		{"deleting a collection", "NotFound", "", removeAll},
		{"another create", "7", "7", create("web", "", "7")},
		{"a delete with a lost answer", "NotFound", "", lost(remove())},
	}
}

// podDuck cannot be read from the protobuf that a typed client is answered in.
type podDuck corev1.Pod

func TestTrackedReadsAreNeverOlderThanAnOwnWrite(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"built-in type", "duck type", "wide watch", "registered informer"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			var lag testenv.Lag
			namespace, config := env.Namespace(t), lag.Config(withLosses(env.Config()), "pods")
			config.Wrap(duck.ObserveWrites)
			c, err := client.New(config, client.Options{})
			must(t, err)
			w := &world{t: t, ctx: withFactory(t, config), home: namespace, patience: testenv.Timeout}
			ref := tracker.Reference{APIVersion: "v1", Kind: "Pod", Name: "web"}
			selector := tracker.Reference{APIVersion: "v1", Kind: "Pod", Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}

			switch setting {
			case "wide watch":
				w.observer(func(ctx context.Context) (string, error) {
					for i := range 20 {
						_, _ = tracker.Get[podDuck](ctx, tracker.Reference{APIVersion: "v1", Kind: "Pod", Name: "other" + strconv.Itoa(i)})
					}
					return "", nil
				}).pass()
			case "registered informer":
				all := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0, informers.WithNamespace(namespace))
				factory, _ := duck.GetInformerFactory(w.ctx)
				must(t, factory.RegisterInformer(corev1.SchemeGroupVersion.WithKind("Pod"), namespace, all.Core().V1().Pods().Informer()))
				all.Start(t.Context().Done())
				t.Cleanup(all.Shutdown)
			}
			getter, lister := w.observer(getPod[podDuck](ref)), w.observer(listPods[podDuck](selector))
			if setting == "built-in type" {
				getter, lister = w.observer(getPod[corev1.Pod](ref)), w.observer(listPods[corev1.Pod](selector))
			}
			getter.reads("NotFound")
			lister.reads("")

			for _, step := range podWrites(namespace) {
				release := lag.Hold()
				must(t, tracker.New(w.ctx, nil).Observe(t.Context(), types.NamespacedName{}, func(ctx context.Context) error { return step.write(ctx, c) }))
				got, listed := getter.pass(), lister.pass()
				release()
				for o, answers := range map[*observer][2]string{getter: {got, step.get}, lister: {listed, step.list}} {
					switch {
					case answers[0] == "Pending" && !strings.Contains(step.name, "dry"):
						o.awaitWake(step.name, answers[1])
						o.reads(answers[1])
					case answers[0] != answers[1]:
						t.Fatalf("after %s a read gave %q, want %q", step.name, answers[0], answers[1])
					}
				}
			}
		})
	}
}

func getPod[T podDuck | corev1.Pod](ref tracker.Reference) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		pod, err := tracker.Get[T](ctx, ref)
		if err != nil {
			return "", err
		}
		return describe(corev1.Pod(*pod)), nil
	}
}

func listPods[T podDuck | corev1.Pod](ref tracker.Reference) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		found, err := tracker.List[T](ctx, ref)
		var pods []corev1.Pod
		for _, pod := range found {
			pods = append(pods, corev1.Pod(*pod))
		}
		return describe(pods...), err
	}
}

func TestTheManagersClientSeesItsOwnWrites(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"on demand", "informer", "informer with a label selector", "informer with a field selector"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			lag := testenv.Lag{Delay: 100 * time.Millisecond}
			namespace := env.Namespace(t)
			options := confinedTo(namespace)
			switch setting {
			case "informer with a label selector":
				options.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"app": "web"})
			case "informer with a field selector":
				options.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("spec.nodeName", "")
			}
			o := newManaged(t, lag.Config(withLosses(env.Config()), "pods"), options)
			if setting != "on demand" {
				_, err := o.GetCache().GetInformer(t.Context(), &corev1.Pod{})
				must(t, err)
			}
			c := o.started()

			for _, step := range podWrites(namespace) {
				must(t, step.write(t.Context(), c))
				var pod corev1.Pod
				var pods corev1.PodList
				got := "NotFound"
				if err := c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "web"}, &pod); !apierrors.IsNotFound(err) {
					must(t, err)
					got = describe(pod)
				} else if pod.Name != "" {
					t.Errorf("after %s a Get that failed filled in its argument", step.name)
				}
				must(t, c.List(t.Context(), &pods, client.MatchingLabels{"app": "web"}))
				if step.list == "" && options.Cache.DefaultLabelSelector != nil {
					step.get = "NotFound"
				}
				if listed := describe(pods.Items...); got != step.get || listed != step.list {
					t.Fatalf("after %s the client read %q and %q, want %q and %q", step.name, got, listed, step.get, step.list)
				}
			}
		})
	}
}
