package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	knativetracker "knative.dev/pkg/tracker"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// observer is the reconciled object of the works that need only one.
var observer = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "observer"}}

// once runs a controller with one observer until its pass is done.
func (t *trial) once(pass func(context.Context, *loop) (done bool, err error)) *loop {
	l := t.newLoop()
	l.start(t.ctx, []types.NamespacedName{client.ObjectKeyFromObject(observer)}, func(ctx context.Context, _ types.NamespacedName) (bool, error) {
		return pass(ctx, l)
	})()
	return l
}

func (t *trial) dynamicInformer(c dynamic.Interface, resource schema.GroupVersionResource, namespace string, narrow func(*metav1.ListOptions)) informers.GenericInformer {
	informer := dynamicinformer.NewFilteredDynamicInformer(c, resource, namespace, 0, cache.Indexers{}, narrow)
	go informer.Informer().RunWithContext(t.ctx)
	return informer
}

func as[T any](object any) *T {
	typed, ok := object.(*T)
	if !ok {
		check(fmt.Errorf("got a %T, want a %T", object, typed))
	}
	return typed
}

// namesWork reads 10 pods, of 10 namespaces, as a duck type.
func namesWork(pods int) work {
	const count = 10
	images := make([]string, count)
	answer := func() string { return lines(count, func(i int) string { return images[i] }) }

	duckwatch := func(t *trial) string {
		t.meter(func() any {
			return t.once(func(ctx context.Context, _ *loop) (bool, error) {
				var errs []error
				for i := range count {
					pod, err := tracker.Get[duckv1.Pod](ctx, reference(podKind, keyOf(i)))
					if errs = append(errs, err); err == nil {
						images[i] = pod.Spec.Containers[0].Image
					}
				}
				return true, errors.Join(errs...)
			})
		})
		return answer()
	}
	viaKnative := func(t *trial) string {
		t.meter(func() any {
			references := knativetracker.New(func(types.NamespacedName) {}, lease)
			_, lister := t.knativeInformer(podResource, &duckv1.Pod{}, references)
			for i := range count {
				check(references.TrackReference(reference(podKind, keyOf(i)), observer))
				images[i] = as[duckv1.Pod](must(lister.ByNamespace(namespaceOf(i)).Get(keyOf(i).Name))).Spec.Containers[0].Image
			}
			return lister
		})
		return answer()
	}
	// The best that client-go allows: an informer for each name.
	viaDynamic := func(t *trial) string {
		t.meter(func() any {
			c := must(dynamic.NewForConfig(t.config))
			var all []informers.GenericInformer
			for i := range count {
				all = append(all, t.dynamicInformer(c, podResource, namespaceOf(i), func(o *metav1.ListOptions) {
					o.FieldSelector = "metadata.name=" + keyOf(i).Name
				}))
			}
			for i, informer := range all {
				<-informer.Informer().HasSyncedChecker().Done()
				object := as[unstructured.Unstructured](must(informer.Lister().ByNamespace(namespaceOf(i)).Get(keyOf(i).Name)))
				var pod duckv1.Pod
				check(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod))
				images[i] = pod.Spec.Containers[0].Image
			}
			return all
		})
		return answer()
	}
	return work{
		name: "names", group: "names", seeds: []seed{podSeed(pods)}, want: func() string { return lines(count, imageOf) },
		contenders: []contender{{ours, duckwatch}, {knative, viaKnative}, {dynamics, viaDynamic}},
	}
}

// trackWork follows the metadata of every pod. The answer is how many are
// cached, and which one a write then wakes for.
func trackWork(name, group string, pods int, paged bool) work {
	probe := keyOf(pods - 1)
	answer := func(count int, woken types.NamespacedName, paged bool) string {
		return fmt.Sprintf("%d pods, woken by %s, listed: %t", count, woken, paged)
	}
	finish := func(t *trial, count int, woken <-chan types.NamespacedName) string {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"probe":%q}}}`, uuid.NewUUID())
		must(must(dynamic.NewForConfig(t.config)).Resource(podResource).Namespace(probe.Namespace).
			Patch(t.ctx, probe.Name, types.MergePatchType, patch, metav1.PatchOptions{}))
		return answer(count, <-woken, t.traffic.lists.Load() > 0)
	}

	duckwatch := func(t *trial) string {
		t.traffic.refuseStreaming = paged
		woken := make(chan types.NamespacedName, 1)
		var l *loop
		t.meter(func() any {
			l = t.once(func(ctx context.Context, l *loop) (bool, error) {
				for _, cause := range tracker.Causes(ctx) {
					if cause.Change == "Updated" {
						woken <- types.NamespacedName{Namespace: cause.Namespace, Name: cause.Name}
					}
				}
				err := tracker.Track(ctx, selectAll(podKind, tracker.AllNamespaces))
				return synced(l.factory), err
			})
			return l
		})
		return finish(t, l.factory.Watches()[0].Objects, woken)
	}
	viaMetadataCache := func(t *trial) string {
		t.traffic.refuseStreaming = paged
		woken := make(chan types.NamespacedName, 1)
		var informer cache.SharedIndexInformer
		t.meter(func() any {
			c := must(crcache.New(t.config, crcache.Options{
				DefaultTransform:     crcache.TransformStripManagedFields(),
				DefaultLabelSelector: labels.SelectorFromSet(everything.MatchLabels),
				NewInformer: func(lw cache.ListerWatcher, o runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
					informer = cache.NewSharedIndexInformer(lw, o, resync, indexers) // the default, kept to count its objects
					return informer
				},
			}))
			partial := &metav1.PartialObjectMetadata{}
			partial.SetGroupVersionKind(podKind)
			handler := must(must(c.GetInformer(t.ctx, partial)).AddEventHandler(cache.ResourceEventHandlerFuncs{
				UpdateFunc: func(_, pod any) { woken <- client.ObjectKeyFromObject(as[metav1.PartialObjectMetadata](pod)) },
			}))
			go func() { check(c.Start(t.ctx)) }()
			<-handler.HasSyncedChecker().Done()
			return c
		})
		return finish(t, len(informer.GetStore().ListKeys()), woken)
	}
	return work{
		name: name, group: group, seeds: []seed{podSeed(pods)}, want: func() string { return answer(pods, probe, paged) },
		contenders: []contender{{ours, duckwatch}, {metadatas, viaMetadataCache}},
	}
}

// address is the small struct: all that a reader of an address needs.
type address struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Status struct {
		Address struct {
			URL string `json:"url"`
		} `json:"address"`
	} `json:"status"`
}

// listWork reads the address of every widget. Knative has one entry, because
// its informers need ObjectMeta, and AddressableType adds only the address.
func listWork(widgets int) work {
	addressable := func(a *duckv1.AddressableType) string { return a.Name + " " + a.Status.Address.URL.String() }
	listed := func(t *trial, start func() cache.GenericLister, line func(runtime.Object) string) string {
		var all []runtime.Object
		t.meter(func() any {
			lister := start()
			all = must(lister.List(labels.SelectorFromSet(everything.MatchLabels)))
			return lister
		})
		return lines(len(all), func(i int) string { return line(all[i]) })
	}
	viaKnative := func(t *trial) string {
		return listed(t, func() cache.GenericLister {
			references := knativetracker.New(func(types.NamespacedName) {}, lease)
			_, lister := t.knativeInformer(widgetCRD.GVR(), &duckv1.AddressableType{}, references)
			return lister
		}, func(o runtime.Object) string { return addressable(as[duckv1.AddressableType](o)) })
	}
	viaDynamic := func(t *trial) string {
		return listed(t, func() cache.GenericLister {
			informer := t.dynamicInformer(must(dynamic.NewForConfig(t.config)), widgetCRD.GVR(), metav1.NamespaceAll, func(o *metav1.ListOptions) {
				o.LabelSelector = metav1.FormatLabelSelector(everything)
			})
			<-informer.Informer().HasSyncedChecker().Done()
			return informer.Lister()
		}, func(o runtime.Object) string {
			widget := as[unstructured.Unstructured](o)
			url, _, err := unstructured.NestedString(widget.Object, "status", "address", "url")
			return widget.GetName() + " " + must(url, err)
		})
	}
	return work{
		name: "list", group: "list", seeds: []seed{widgetSeed(widgets)},
		want: func() string { return lines(widgets, func(i int) string { return keyOf(i).Name + " " + urlOf(i) }) },
		contenders: []contender{
			{oursSmall, listAs(selectAll(widgetCRD.GVK(), tracker.AllNamespaces), func(a *address) string { return a.Metadata.Name + " " + a.Status.Address.URL })},
			{ours, listAs(selectAll(widgetCRD.GVK(), tracker.AllNamespaces), addressable)},
			{knative, viaKnative},
			{dynamics, viaDynamic},
		},
	}
}

func listAs[T any](ref tracker.Reference, line func(*T) string) func(*trial) string {
	return func(t *trial) string {
		var all []*T
		t.meter(func() any {
			return t.once(func(ctx context.Context, _ *loop) (_ bool, err error) {
				all, err = tracker.List[T](ctx, ref)
				return true, err
			})
		})
		return lines(len(all), func(i int) string { return line(all[i]) })
	}
}
