package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// confinedTo returns the options of a manager that opens no port.
func confinedTo(namespaces ...string) ctrl.Options {
	options := ctrl.Options{Controller: config.Controller{SkipNameValidation: new(true)}, Metrics: metricsserver.Options{BindAddress: "0"}}
	for _, namespace := range namespaces {
		if options.Cache.DefaultNamespaces == nil {
			options.Cache.DefaultNamespaces = map[string]cache.Config{}
		}
		options.Cache.DefaultNamespaces[namespace] = cache.Config{}
	}
	return options
}

func newManaged(t *testing.T, config *rest.Config, options ctrl.Options, factoryOptions ...duck.Option) *operator {
	t.Helper()
	mgr, err := ctrlruntime.NewManager(config, options, factoryOptions...)
	must(t, err)
	return &operator{Manager: mgr, t: t}
}

func newStock(t *testing.T, config *rest.Config, options ctrl.Options) *operator {
	t.Helper()
	mgr, err := ctrl.NewManager(config, options)
	must(t, err)
	return &operator{Manager: mgr, t: t}
}

// started starts the manager, and returns its client.
func (o *operator) started() client.Client {
	o.start()
	o.GetCache().WaitForCacheSync(o.t.Context())
	return o.GetClient()
}

func putSecret(t *testing.T, namespace, name, value string, labels map[string]string) {
	t.Helper()
	secret := applycorev1.Secret(name, namespace).WithLabels(labels).WithData(map[string][]byte{"key": []byte(value)})
	_, err := env.Kube.CoreV1().Secrets(namespace).Apply(t.Context(), secret, metav1.ApplyOptions{FieldManager: "test"})
	must(t, err)
}

// secretForms returns an empty Secret and list in each of the client's three forms.
func secretForms() map[client.Object]client.ObjectList {
	forms := map[client.Object]client.ObjectList{
		&unstructured.Unstructured{}: &unstructured.UnstructuredList{}, &metav1.PartialObjectMetadata{}: &metav1.PartialObjectMetadataList{},
	}
	for object, list := range forms {
		object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
		list.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	}
	forms[&corev1.Secret{}] = &corev1.SecretList{}
	return forms
}

func class(err error) string {
	switch {
	case err == nil:
		return ""
	case apierrors.IsNotFound(err):
		return "not found"
	}
	return "failed"
}

// readEverything returns, by a description of each read, what a client gives for it.
func readEverything(t *testing.T, c client.Client, mark string, namespaces ...string) map[string]any {
	answers := map[string]any{}
	for object, list := range secretForms() {
		for _, namespace := range namespaces {
			for _, name := range []string{"red", "blue", "absent", "", "a/b", "a,b=c"} {
				out := object.DeepCopyObject().(client.Object)
				err := c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, out)
				outcome := class(err)
				if err != nil && (namespace == "*" || name == "" || name == "a/b") {
					outcome = "impossible" // ours is not found even outside the cache's namespaces
				}
				answers[fmt.Sprintf("get %T %s/%s", out, namespace, name)] = []any{outcome, out.DeepCopyObject()}
				out.SetLabels(nil) // which must not reach the cache
				clear(out.GetAnnotations())
			}
			for _, colour := range []client.ListOption{
				client.HasLabels{"colour"}, client.MatchingLabels{"colour": "red"}, client.MatchingLabels{"colour": "red,colour"},
				client.MatchingLabelsSelector{Selector: labels.Nothing()}, client.Continue("more"),
			} {
				out := list.DeepCopyObject().(client.ObjectList)
				err := c.List(t.Context(), out, client.InNamespace(namespace), colour, client.HasLabels{mark})
				items, _ := meta.ExtractList(out)
				slices.SortFunc(items, func(a, b runtime.Object) int {
					return strings.Compare(client.ObjectKeyFromObject(a.(client.Object)).String(), client.ObjectKeyFromObject(b.(client.Object)).String())
				})
				answer := []any{append([]runtime.Object{}, items...)}
				if namespace != "*" {
					answer = append(answer, class(err), out.GetContinue())
				}
				answers[fmt.Sprintf("list %T %s %v", out, namespace, colour)] = answer
			}
		}
	}
	var limited corev1.SecretList
	must(t, c.List(t.Context(), &limited, client.HasLabels{mark}, client.Limit(1)))
	var namespace corev1.Namespace
	err := c.Get(t.Context(), client.ObjectKey{Namespace: "ignored", Name: namespaces[0]}, &namespace)
	answers["others"] = []any{len(limited.Items), class(err), namespace}
	return answers
}

func TestTheClientAnswersAsControllerRuntimesDoesUnderEveryOption(t *testing.T) {
	t.Parallel()
	a, b, outside, mark := env.Namespace(t), env.Namespace(t), env.Namespace(t), env.Name("mark")
	for _, namespace := range []string{a, b, outside} {
		for _, colour := range []string{"red", "blue"} {
			putSecret(t, namespace, colour, colour, map[string]string{"colour": colour, mark: ""})
		}
	}
	only := func(colour string) labels.Selector { return labels.SelectorFromSet(labels.Set{"colour": colour}) }
	annotate := func(text string) func(any) (any, error) {
		return func(item any) (any, error) {
			item.(client.Object).SetAnnotations(map[string]string{"by": text})
			return item, nil
		}
	}
	for name, options := range map[string]cache.Options{
		"none":       {},
		"namespaces": {DefaultNamespaces: map[string]cache.Config{a: {}, b: {LabelSelector: only("blue")}}},
		"the other namespaces": {
			DefaultNamespaces: map[string]cache.Config{a: {Transform: annotate("a")}, cache.AllNamespaces: {LabelSelector: only("red")}},
			DefaultTransform:  cache.TransformStripManagedFields(),
		},
		"by object": {
			DefaultNamespaces: map[string]cache.Config{a: {LabelSelector: only("blue")}}, DefaultTransform: annotate("default"),
			ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {
				Namespaces: map[string]cache.Config{a: {}, b: {Transform: annotate("b")}}, Transform: annotate("kind"),
			}},
		},
		"labels": {DefaultLabelSelector: only("red")},
		"fields": {ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {Field: fields.OneTermEqualSelector("metadata.name", "red")}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			read := func(newOperator func(ctrl.Options) *operator) map[string]any {
				all := confinedTo()
				all.Cache, all.Client.Cache = options, &client.CacheOptions{Unstructured: true}
				c := newOperator(all).started()
				readEverything(t, c, mark, a, b, outside, "", "*")
				return readEverything(t, c, mark, a, b, outside, "", "*")
			}
			want := read(func(o ctrl.Options) *operator { return newStock(t, env.Config(), o) })
			got := read(func(o ctrl.Options) *operator { return newManaged(t, env.Config(), o) })
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-ctrl.NewManager +ours):\n%s", diff)
			}
		})
	}
}

func wideRequests(r proxy.Request) bool { return r.Name == "" && !r.Query.Has("labelSelector") }

func TestAReadAsksOnlyForWhatItNamesAndOnlyOnce(t *testing.T) {
	t.Parallel()
	namespace, through := env.Namespace(t), env.Proxy(t)
	putSecret(t, namespace, "wanted", "1", nil)
	o := newManaged(t, through.Config(env.Config()), confinedTo())
	key, secret := client.ObjectKey{Namespace: namespace, Name: "wanted"}, &corev1.Secret{}
	if err := o.GetClient().Get(t.Context(), key, secret); !errors.As(err, new(*cache.ErrCacheNotStarted)) {
		t.Errorf("before the start: %v", err)
	}
	c := o.started()
	value := func() string {
		must(t, c.Get(t.Context(), key, secret))
		return string(secret.Data["key"])
	}
	if got := value(); got != "1" {
		t.Fatalf("the first read gave %q", got)
	}
	putSecret(t, namespace, "wanted", "2", nil)
	becomes(t, "the value", "2", value)
	if requests := through.Requests(proxy.Resource("secrets")); len(through.Requests(proxy.Watch)) != 1 || len(requests) > 3 ||
		slices.ContainsFunc(requests, func(r proxy.Request) bool { return r.Name != "wanted" }) {
		t.Errorf("requests: %v", requests)
	}

	// Without managedFields this would extract nothing, and applying that deletes the data.
	if owned, err := applycorev1.ExtractSecret(secret, "test"); err != nil || string(owned.Data["key"]) != "2" {
		t.Errorf("extracted %+v, %v", owned, err)
	}
}

func TestOptionsThatBypassOrForbidTheCacheKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	namespace := env.Namespace(t)
	putSecret(t, namespace, "wanted", "1", nil)
	for name, c := range map[string]struct {
		change func(*ctrl.Options)
		want   string
	}{
		"DisableFor": {func(o *ctrl.Options) {
			o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
		}, "get wanted,get wanted"},
		"NewCache":                    {func(o *ctrl.Options) { o.NewCache = cache.New }, "watch "},
		"ReaderFailOnMissingInformer": {func(o *ctrl.Options) { o.Cache.ReaderFailOnMissingInformer = true }, "not cached,not cached"},
	} {
		through, options := env.Proxy(t), confinedTo(namespace)
		c.change(&options)
		reader := newManaged(t, through.Config(env.Config()), options).started()
		var got []string
		for range 2 {
			if err := reader.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "wanted"}, &corev1.Secret{}); errors.As(err, new(*cache.ErrResourceNotCached)) {
				got = append(got, "not cached")
			} else {
				must(t, err)
			}
		}
		// Where the server does not stream, a LIST comes before the watch.
		for _, r := range through.Requests(proxy.Resource("secrets"), func(r proxy.Request) bool { return r.Verb == "get" || proxy.Streaming(r) }) {
			got = append(got, r.Verb+" "+r.Name)
		}
		if got := strings.Join(got, ","); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAFieldSelectorUsesTheIndexOrElseTheServer(t *testing.T) {
	t.Parallel()
	namespace, through := env.Namespace(t), env.Proxy(t)
	putSecret(t, namespace, "a", "1", nil)
	putSecret(t, namespace, "b", "2", nil)
	names := func(c client.Client, selector client.MatchingFields) string {
		var list corev1.SecretList
		err := c.List(t.Context(), &list, client.InNamespace(namespace), selector)
		text := class(err)
		for _, secret := range list.Items {
			text += secret.Name
		}
		return text
	}

	c := newManaged(t, through.Config(env.Config()), confinedTo(namespace)).started()
	if got := names(c, client.MatchingFields{"metadata.name": "b"}) + " " + names(c, client.MatchingFields{"value": "1"}); got != "b failed" {
		t.Errorf("with no index: %q", got)
	}
	if watches := through.Requests(proxy.Watch); len(watches) > 0 {
		t.Errorf("with no index: %v", watches)
	}

	o := newManaged(t, through.Config(env.Config()), confinedTo(namespace))
	must(t, o.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "value", secretValue))
	c = o.started()
	must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "a"}, &corev1.Secret{}))
	if got, watches := names(c, client.MatchingFields{"value": "1"}), through.Requests(proxy.Watch); got != "a" || len(watches) != 1 || !wideRequests(watches[0]) {
		t.Errorf("with an index: %q, by %v", got, watches)
	}
}

func secretValue(o client.Object) []string { return []string{string(o.(*corev1.Secret).Data["key"])} }

func TestAMissingRightOrKindIsAnErrorThatEnds(t *testing.T) {
	t.Parallel()
	id, namespace, options := env.Identity(t), env.Namespace(t), confinedTo()
	options.Client.Cache = &client.CacheOptions{Unstructured: true}
	c := newManaged(t, id.Config(), options).started()

	key := client.ObjectKey{Namespace: namespace, Name: "wanted"}
	for _, err := range []error{c.Get(t.Context(), key, &corev1.Secret{}), c.List(t.Context(), &corev1.SecretList{})} {
		if !apierrors.IsForbidden(err) || !errors.Is(err, duck.ErrForbidden) || !strings.Contains(err.Error(), id.User) {
			t.Errorf("with no right: %v", err)
		}
	}
	id.Grant(t, namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"wanted"}, Verbs: []string{"list", "watch"}})
	becomes(t, "with the right to one name, the read", "not found", func() string { return class(c.Get(t.Context(), key, &corev1.Secret{})) })

	crd, build := testenv.CRD{Group: env.Group(), Kind: "Build"}, &unstructured.Unstructured{}
	build.SetGroupVersionKind(crd.GVK())
	id.Grant(t, "", testenv.Rule(crd.Resource()))
	if err := c.Get(t.Context(), key, build); !meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		t.Errorf("with no CRD: %v", err)
	}
	env.InstallCRD(t, crd)
	if err := c.Get(t.Context(), key, build); !apierrors.IsNotFound(err) {
		t.Errorf("at once after its installation: %v", err)
	}
}

func TestAReadThatWaitsEndsWithItsContext(t *testing.T) {
	t.Parallel()
	through := env.Proxy(t)
	c := newManaged(t, through.Config(env.Config()), confinedTo()).started()
	hang := through.Inject(proxy.Resource("secrets"), proxy.Hang())
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- c.Get(ctx, client.ObjectKey{Namespace: "default", Name: "a"}, &corev1.Secret{}) }()
	becomes(t, "the request", true, func() bool { return hang.Hits() > 0 })
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) || errors.Is(err, duck.ErrPending) {
		t.Errorf("got %v", err)
	}
}

func TestAReadOnDemandIsNotOlderThanAnInformerOfMetadata(t *testing.T) {
	t.Parallel()
	lag := testenv.Lag{Only: func(r *http.Request) bool { return r.URL.Query().Has("fieldSelector") }}
	namespace, config := env.Namespace(t), lag.Config(env.Config(), "secrets")
	putSecret(t, namespace, "wanted", "1", nil)
	o := newManaged(t, config, confinedTo(namespace))
	partial := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
	_, err := o.GetCache().GetInformer(t.Context(), partial)
	must(t, err)
	c, key, secret := o.started(), client.ObjectKey{Namespace: namespace, Name: "wanted"}, &corev1.Secret{}
	must(t, c.Get(t.Context(), key, secret))

	release := lag.Hold()
	putSecret(t, namespace, "wanted", "2", nil)
	becomes(t, "the informer has the change", true, func() bool {
		return c.Get(t.Context(), key, partial) == nil && partial.ResourceVersion != secret.ResourceVersion
	})
	time.AfterFunc(100*time.Millisecond, release)
	if must(t, c.Get(t.Context(), key, secret)); string(secret.Data["key"]) != "2" {
		t.Errorf("read %q", secret.Data["key"])
	}
}

func TestTheManagerHasOurMetricsLogsAndDebugPage(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	parents := newKind(t, "Parent", env.Namespace(t))
	parents.create("parent", `"spec": {}`)
	var logged atomic.Bool
	options := confinedTo(parents.namespace)
	options.Metrics.BindAddress = listener.Addr().String()
	options.Logger = funcr.New(func(name, line string) {
		if name == "duckwatch" && strings.Contains(line, "Watch changed state") {
			logged.Store(true)
		}
	}, funcr.Options{Verbosity: 1})
	o := newManaged(t, env.Config(), options)
	o.parents = parents
	must(t, ctrlruntime.AddDebugPage(o))
	o.reading(o.secretReader())
	o.start()

	for path, want := range map[string]string{
		"/metrics": "\nduckwatch_watches{", ctrlruntime.DebugPath + "?format=json&controller=parent&observer=" + parents.namespace + "/parent": `"name": "wanted"`,
	} {
		testenv.Eventually(t, func() error {
			resp, err := http.Get("http://" + listener.Addr().String() + path)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if body, _ := io.ReadAll(resp.Body); !strings.Contains(string(body), want) {
				return fmt.Errorf("%s lacks %q:\n%.500s", path, want, body)
			}
			return nil
		})
	}
	becomes(t, "a line in the manager's log", true, logged.Load)
	if err := ctrlruntime.AddDebugPage(newStock(t, env.Config(), confinedTo())); err == nil || !strings.Contains(err.Error(), "NewManager") {
		t.Errorf("with another manager: %v", err)
	}
}
