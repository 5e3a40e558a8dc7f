package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// placement is the shape that the cost works read.
type placement struct {
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
}

// A layout says which pod each reference names.
type layout string

const (
	packed layout = "packed" // a namespace is used up before the next
	spread layout = "spread" // each names a pod of the next namespace
)

var layouts = []layout{packed, spread}

func (l layout) pod(pods, reference int) int {
	if l == spread {
		return reference
	}
	perNamespace := pods / namespaces
	return reference%perNamespace*namespaces + reference/perNamespace
}

// curvePoints are the counts of references on the cost curve.
var curvePoints = []int{1, 10, 100, 1000, 10_000}

func costName(references int, l layout) string { return fmt.Sprintf("%s-%d", l, references) }

func podLine(pod *corev1.Pod) string { return pod.Name + pod.Spec.NodeName }

func readPlacement(ctx context.Context, key types.NamespacedName) (string, error) {
	pod, err := tracker.Get[placement](ctx, reference(podKind, key))
	if err != nil {
		return "", err
	}
	return key.Name + pod.Spec.NodeName, nil
}

func readWholePod(ctx context.Context, key types.NamespacedName) (string, error) {
	pod, err := tracker.Get[corev1.Pod](ctx, reference(podKind, key))
	if err != nil {
		return "", err
	}
	return podLine(pod), nil
}

// costWork starts a controller whose observers each read the node of one pod.
func costWork(pods, references int, l layout) work {
	key := func(i int) types.NamespacedName { return keyOf(l.pod(pods, i)) }
	metered := func(open func(*trial) reader) func(*trial) string {
		return func(t *trial) string {
			var answers []string
			t.meter(func() any {
				read := open(t)
				answers = read(keysOf(references, key))
				return read
			})
			return digest(answers)
		}
	}
	duckwatch := func(read readOne) func(*trial) reader {
		return func(t *trial) reader {
			controller := t.newLoop()
			must(controller.factory.RESTMapping(t.ctx, podKind))
			t.discovered()
			return controller.reader(t, read)
		}
	}
	return work{
		name: costName(references, l), group: "cost", seeds: []seed{podSeed(pods)},
		want: func() string {
			return lines(references, func(i int) string { return key(i).Name + nodeOf(l.pod(pods, i)) })
		},
		contenders: []contender{
			{ours, metered(duckwatch(readPlacement))},
			{oursWhole, metered(duckwatch(readWholePod))},
			{perName, metered(informerPerName)},
			{oneInformer, metered(informerOfAll)},
			{tuned, metered(func(t *trial) reader { return tunedReader(t, podKind, podLine, t.discovered) })},
		},
	}
}

// podClient asks for protobuf, and has its connection open.
func podClient(t *trial) rest.Interface {
	config := rest.CopyConfig(t.config)
	config.ContentType = runtime.ContentTypeProtobuf
	clients := must(kubernetes.NewForConfig(config))
	must(clients.Discovery().ServerVersion())
	t.discovered()
	return clients.CoreV1().RESTClient()
}

// startPodInformer keeps only what is read of each pod.
func startPodInformer(t *trial, c rest.Interface, namespace string, selector fields.Selector) cache.SharedInformer {
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(c, "pods", namespace, selector), &corev1.Pod{}, 0)
	check(informer.SetTransform(func(object any) (any, error) {
		pod := as[corev1.Pod](object)
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
			Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
		}, nil
	}))
	go informer.RunWithContext(t.ctx)
	return informer
}

func readInformer(informer cache.SharedInformer, key types.NamespacedName) (string, error) {
	<-informer.HasSyncedChecker().Done()
	pod, _, err := informer.GetStore().GetByKey(key.String())
	return podLine(as[corev1.Pod](pod)), err
}

func informerOfAll(t *trial) reader {
	informer := startPodInformer(t, podClient(t), metav1.NamespaceAll, fields.Everything())
	return inParallel(t, func(_ context.Context, key types.NamespacedName) (string, error) { return readInformer(informer, key) })
}

// startingAtOnce keeps thousands of informers from being turned away with 429.
const startingAtOnce = 100

func informerPerName(t *trial) reader {
	c := podClient(t)
	return func(keys []types.NamespacedName) []string {
		informers, answers := make([]cache.SharedInformer, len(keys)), make([]string, len(keys))
		for i := range len(keys) + startingAtOnce {
			if done := i - startingAtOnce; done >= 0 {
				answers[done] = must(readInformer(informers[done], keys[done]))
			}
			if i < len(keys) {
				informers[i] = startPodInformer(t, c, keys[i].Namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, keys[i].Name))
			}
		}
		return answers
	}
}
