package adoption_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"knative.dev/pkg/injection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/ctrlruntime"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/duck/bridge"
)

func randomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// This test is not parallel, since all managers of a process share one registry of metrics.
func TestTheMetricsAndThePageSayHowEachKindIsHeld(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	namespace := env.Namespace(t)
	// One of these fits the budget for unread Secrets.
	for _, name := range []string{"a", "b", "c", "d"} {
		putSecret(t, namespace, name, randomText(700<<10), nil)
	}
	_, err = env.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}, metav1.CreateOptions{})
	must(t, err)
	options := confinedTo(namespace)
	options.Metrics.BindAddress = listener.Addr().String()
	o := newManaged(t, env.Config(), options)
	must(t, ctrlruntime.AddDebugPage(o))
	for _, example := range []client.Object{&corev1.Secret{}, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}} {
		informer, err := o.GetCache().GetInformer(t.Context(), example)
		must(t, err)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{})
		must(t, err)
	}
	c := o.started()
	for _, name := range []string{"a", "b"} {
		must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &corev1.Secret{}))
	}
	must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "settings"}, &corev1.ConfigMap{}))

	get := func(path string) (body []byte) {
		testenv.Eventually(t, func() error {
			resp, err := http.Get("http://" + listener.Addr().String() + path)
			if err == nil {
				defer resp.Body.Close()
				body, err = io.ReadAll(resp.Body)
			}
			return err
		})
		return body
	}
	var page struct {
		Totals      struct{ Objects int }
		Kinds       struct{ Items []duck.KindStatus }
		Connections struct{ Items []duck.ConnectionStatus }
	}
	must(t, json.Unmarshal(get(ctrlruntime.DebugPath+"?format=json"), &page))
	if len(page.Kinds.Items) != 3 {
		t.Fatalf("the page has the kinds %+v", page.Kinds.Items)
	}
	whole, metadata, onDemand := page.Kinds.Items[0], page.Kinds.Items[1], page.Kinds.Items[2]
	if whole.Type != "v1.Secret" || whole.Decoded.Objects != 2 || whole.Decoded.Bytes < 2*700<<10 || whole.Total().Objects != 4 ||
		whole.Dropped.Objects == 0 || whole.Dropped.Bytes > 4<<10 || whole.Requests == 0 {
		t.Errorf("the Secrets are held as %+v", whole)
	}
	if metadata.Kind != "Secret" || metadata.Packed.Objects != 4 || onDemand.Kind != "ConfigMap" || onDemand.Decoded.Objects != 1 {
		t.Errorf("their metadata is held as %+v, and the ConfigMap as %+v", metadata, onDemand)
	}
	if own := page.Connections.Items[0]; own.Watches != 3 || own.Objects != 9 || page.Totals.Objects != 9 {
		t.Errorf("the connection is %+v, and the totals are %+v", own, page.Totals)
	}
	if html := string(get(ctrlruntime.DebugPath)); !regexp.MustCompile(`v1.Secret</code></td>\s*<td class="number">2 <small>in 1,4\d\d,\d\d\d bytes`).MatchString(html) {
		t.Errorf("the page lacks the decoded Secrets:\n%s", html)
	}

	// A factory of an earlier test may still have had the first number.
	metrics := regexp.MustCompile(`factory="\d+",|\{factory="\d+"\}`).ReplaceAllString(string(get("/metrics")), "")
	for series, want := range map[string]int{
		`kind_objects{held="decoded",kind="Secret",type="v1.Secret"}`:               2,
		`kind_objects{held="dropped",kind="Secret",type="v1.Secret"}`:               whole.Dropped.Objects,
		`kind_objects{held="packed",kind="Secret",type="v1.PartialObjectMetadata"}`: 4,
		`kind_objects{held="decoded",kind="any",type="on demand"}`:                  1,
		`kind_bytes{held="decoded",kind="Secret",type="v1.Secret"}`:                 whole.Decoded.Bytes,
		`dropped_requests_total{kind="Secret",type="v1.Secret"}`:                    int(whole.Requests),
		`dropped_inexact_total{kind="Secret",type="v1.Secret"}`:                     0,
		`cached_bytes`: whole.Total().Bytes + metadata.Total().Bytes + onDemand.Total().Bytes,
	} {
		if line := fmt.Sprintf("\nduckwatch_%s %g\n", series, float64(want)); !strings.Contains(metrics, line) {
			t.Errorf("the metrics lack %q, and have %q", line, regexp.MustCompile(`(?m)^duckwatch_(kind|dropped|cached).*`).FindAllString(metrics, -1))
		}
	}
}

// This test is not parallel, since it looks at the heap.
func TestTheBytesOfDecodedObjectsAreOfTheOrderOfTheHeap(t *testing.T) {
	namespace := env.Namespace(t)
	for n := range 100 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(n)}}
		for c := range 8 {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
				Name: "c" + strconv.Itoa(c), Image: "app", Ports: []corev1.ContainerPort{{ContainerPort: int32(80 + c)}}, Env: []corev1.EnvVar{{Name: "A", Value: "a"}, {Name: "B", Value: "b"}},
			})
		}
		_, err := env.Kube.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	ctx := withFactory(t, env.Config())
	factory, err := duck.GetInformerFactory(ctx)
	must(t, err)
	bytes := func() (sum int) {
		for _, k := range factory.Kinds() {
			sum += k.Total().Bytes
		}
		return sum
	}
	options := confinedTo(namespace)
	options.BaseContext = func() context.Context { return ctx }
	o := newManaged(t, env.Config(), options)
	o.started()
	untyped := map[string]any{"apiVersion": "v1", "kind": "Pod"}
	for example, list := range map[client.Object]client.ObjectList{
		&corev1.Pod{}: &corev1.PodList{}, &unstructured.Unstructured{Object: untyped}: &unstructured.UnstructuredList{Object: maps.Clone(untyped)},
	} {
		// What earlier tests have left may be freed meanwhile.
		testenv.Eventually(t, func() error {
			must(t, o.GetCache().RemoveInformer(ctx, example))
			_, err := o.GetCache().GetInformer(ctx, example)
			must(t, err)
			heapBefore, before := heap(), bytes()
			must(t, o.GetCache().List(ctx, list.DeepCopyObject().(client.ObjectList)))
			if grown, estimated := heap()-heapBefore, bytes()-before; estimated <= 0 || estimated > 2*grown || grown > 2*estimated {
				return fmt.Errorf("decoding each %T took %d bytes, and the estimate is %d", example, grown, estimated)
			}
			return nil
		})
	}
}

func TestABridgedInformerKeepsNoneOfASecretsData(t *testing.T) {
	t.Parallel()
	namespace, data := env.Namespace(t), randomText(100<<10)
	_, err := env.Kube.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "key", Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: data}}, StringData: map[string]string{"key": data},
	}, metav1.CreateOptions{})
	must(t, err)
	ctx := injection.WithNamespaceScope(withFactory(t, env.Config()), namespace)
	informer, _, err := bridge.NewInformerFactory(ctx, &duckv1.KResource{}).Get(ctx, corev1.SchemeGroupVersion.WithResource("secrets"))
	must(t, err)
	informer.GetStore()
	factory, err := duck.GetInformerFactory(ctx)
	must(t, err)
	if held := factory.Kinds(); len(held) != 1 || held[0].Packed.Objects != 1 || held[0].Total().Bytes > 2<<10 {
		t.Errorf("the Secret is held as %+v", held)
	}
}
