package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	knativetracker "knative.dev/pkg/tracker"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// An index is a tracker as the index works drive it. Events are handed over
// decoded, and never cross the network.
type index struct {
	knativetracker.Interface
	track func(observer *metav1.PartialObjectMetadata, ref *tracker.Reference)
	// cache waits until it can return a function that stores a changed object
	// and wakes its observers.
	cache func() func(any)
	// store puts an object where the cache will look for it.
	store func(any) error
}

type newIndex func(t *trial, wake func(types.NamespacedName)) index

func knativeIndex(_ *trial, wake func(types.NamespacedName)) index {
	references := knativetracker.New(wake, lease)
	store := cache.NewIndexer(cache.DeletionHandlingMetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	return index{
		Interface: references,
		store:     store.Add,
		track: func(o *metav1.PartialObjectMetadata, ref *tracker.Reference) {
			check(references.TrackReference(*ref, o))
		},
		cache: func() func(any) {
			return func(object any) {
				check(store.Update(object))
				references.OnChanged(object)
			}
		},
	}
}

// duckwatchIndex runs a whole pass for each track. It reaches the cache through
// a registered informer, each of whose events makes it look in the store.
func duckwatchIndex(t *trial, wake func(types.NamespacedName)) index {
	factory := must(duck.NewInformerFactory(t.ctx, t.config))
	informer := &tappedInformer{
		SharedInformer: t.dynamicInformer(must(dynamic.NewForConfig(t.config)), gaugeCRD.GVR(), metav1.NamespaceAll, func(o *metav1.ListOptions) {
			o.LabelSelector = "absent"
		}).Informer(),
		handlers: make(chan cache.ResourceEventHandler),
	}
	<-informer.HasSyncedChecker().Done()
	check(factory.RegisterInformer(gaugeCRD.GVK(), metav1.NamespaceAll, informer))
	references := tracker.New(duck.WithInformerFactory(t.ctx, factory), wake)
	return index{
		track: func(o *metav1.PartialObjectMetadata, ref *tracker.Reference) {
			check(references.Observe(t.ctx, client.ObjectKeyFromObject(o), func(ctx context.Context) error { return tracker.Track(ctx, ref) }))
		},
		Interface: references,
		store:     informer.GetStore().Add,
		cache: func() func(any) {
			handler := <-informer.handlers
			until(func() bool { return synced(factory) })
			return func(object any) { handler.OnUpdate(object, object) }
		},
	}
}

// A tappedInformer hands over its handler, and does not sync it until then. So
// every observer starts out pending, and bears the record of one wake.
type tappedInformer struct {
	cache.SharedInformer
	handlers chan cache.ResourceEventHandler
}

func (i *tappedInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handlers <- h
	return i.SharedInformer.AddEventHandler(h)
}

// An indexWork has one observer for each of count references. Target i is the
// one object that reference i covers.
type indexWork struct {
	count int
	// A sample of the targets changes, so many rounds each.
	sample, rounds int
	namespace      func(i int) string
	reference      func(target *metav1.PartialObjectMetadata) tracker.Reference
}

func selectorWork(count int) work {
	return indexWork{count: count, sample: min(count, 100), rounds: 5, namespace: func(int) string { return gaugeNamespace },
		reference: func(target *metav1.PartialObjectMetadata) tracker.Reference {
			ref := reference(gaugeCRD.GVK(), types.NamespacedName{Namespace: target.Namespace})
			ref.Selector = &metav1.LabelSelector{MatchLabels: target.Labels}
			return ref
		},
	}.work("selectors")
}

func exactWork(count int) work {
	return indexWork{count: count, sample: min(count, 500), rounds: 300, namespace: namespaceOf,
		reference: func(target *metav1.PartialObjectMetadata) tracker.Reference {
			return reference(gaugeCRD.GVK(), client.ObjectKeyFromObject(target))
		},
	}.work("exact")
}

// forgotten is how many observers of the sample are forgotten at the end.
func (w indexWork) forgotten() int { return w.sample / 10 }

// sampled returns the number of the i'th reference of the sample.
func (w indexWork) sampled(i int) int { return i % w.sample * w.count / w.sample }

func observerName(i int) string { return fmt.Sprint("observer-", i) }

func (w indexWork) work(name string) work {
	return work{
		name: name, group: "index",
		want: func() string {
			left := lines(w.sample-w.forgotten(), func(i int) string { return observerName(w.sampled(w.forgotten() + i)) })
			return fmt.Sprintf("%d wakes, then %s", 2*w.rounds*w.sample, left)
		},
		contenders: []contender{
			{ours, func(t *trial) string { return w.run(t, duckwatchIndex) }},
			{knative, func(t *trial) string { return w.run(t, knativeIndex) }},
		},
	}
}

func (w indexWork) target(i int) *metav1.PartialObjectMetadata {
	name := fmt.Sprint("target-", i)
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: gaugeCRD.APIVersion(), Kind: gaugeCRD.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace(i), Name: name, Labels: map[string]string{"app": name, "tier": "backend"}},
	}
}

func (w indexWork) run(t *trial, create newIndex) string {
	// What a controller's own informer would hold is made before the baseline.
	observers, references := make([]*metav1.PartialObjectMetadata, w.count), make([]tracker.Reference, w.count)
	for i := range w.count {
		observers[i] = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace(i), Name: observerName(i)}}
		references[i] = w.reference(w.target(i))
	}
	var count atomic.Int64
	var woken *[]string
	x := create(t, func(key types.NamespacedName) {
		if count.Add(1); woken != nil {
			*woken = append(*woken, key.Name)
		}
	})
	track := func(i int) { x.track(observers[i%w.count], &references[i%w.count]) }

	stopProfile := t.startProfile("")
	defer stopProfile()
	base := liveHeap()
	for i := range w.count {
		track(i)
	}
	update := x.cache()
	until(func() bool { return count.Load() >= int64(w.count) }) // each tracker wakes a new observer once
	t.figures[perWoken] = (liveHeap() - base) / float64(w.count)
	for i := range w.count {
		track(i)
	}
	t.figures[perRef] = (liveHeap() - base) / float64(w.count)
	t.figures[perTrack] = timeEach(3*w.count, track)

	targets, versions := make([]*metav1.PartialObjectMetadata, w.sample), make([]string, w.rounds+2)
	for i := range versions {
		versions[i] = strconv.Itoa(1_000_000 + i)
	}
	for i := range targets {
		targets[i] = w.target(w.sampled(i))
		targets[i].ResourceVersion = versions[0]
		check(x.store(targets[i]))
		update(targets[i])
	}
	change := func(i int) {
		target := targets[i%len(targets)]
		target.ResourceVersion = versions[1+i/len(targets)]
		update(target)
	}
	count.Store(0)
	t.figures[perEvent] = timeEach(w.rounds*len(targets), func(i int) { x.OnChanged(targets[i%len(targets)]) })
	t.figures[perUpdate] = timeEach(w.rounds*len(targets), change)
	total := count.Load()

	t.figures[perForget] = timeEach(w.forgotten(), func(i int) { x.OnDeletedObserver(observers[w.sampled(i)]) })
	woken = new([]string)
	for i := range targets {
		change(w.rounds*len(targets) + i)
	}
	runtime.KeepAlive(references)
	return fmt.Sprintf("%d wakes, then %s", total, digest(*woken))
}
