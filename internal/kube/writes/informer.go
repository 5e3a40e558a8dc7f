package writes

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// A State is what the server held of one name, or of a namespace, at a version.
type State struct {
	// Objects are in the Metadata shape.
	Objects []*shape.Object
	// Version is empty for a state that asks nothing of an informer.
	Version string
}

// An Informer tells when a client-go informer has caught up with a write. A key with
// no name stands for its whole namespace.
type Informer struct {
	// Cached returns what the informer holds of a key.
	Cached func(types.NamespacedName) []metav1.Object
	// Ask makes a consistent read of what the informer should hold of a key.
	Ask       func(context.Context, types.NamespacedName) (State, error)
	Deletions *Deletions

	// absent holds a version at which the informer should have had no object of a name.
	absent recent[types.NamespacedName, string]

	mu sync.Mutex
	// dropped holds the UIDs of the last objects that the informer lost.
	dropped [16]types.UID
	waiting map[types.NamespacedName]map[chan struct{}]struct{}
}

// Handler returns what must be added to the informer.
func (i *Informer) Handler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{AddFunc: i.changed, UpdateFunc: func(_, item any) { i.changed(item) }, DeleteFunc: i.deleted}
}

func (i *Informer) deleted(item any) {
	if o, ok := item.(metav1.Object); ok {
		i.mu.Lock()
		copy(i.dropped[1:], i.dropped[:])
		i.dropped[0] = o.GetUID()
		i.mu.Unlock()
	}
	i.changed(item)
}

// Hides reports whether an object of the informer is known to have gone. Its readers
// must leave it out, so that they need not wait for the informer to lose it.
func (i *Informer) Hides(o metav1.Object) bool {
	version, absent := i.absent.get(cache.MetaObjectToName(o).AsNamespacedName())
	return absent && Later(version, o.GetResourceVersion()) || i.Deletions.Has(string(o.GetUID()))
}

// Absent notes that the informer should have no object of a name at a version, and
// returns that state.
func (i *Informer) Absent(key types.NamespacedName, version string) *State {
	if known, _ := i.absent.get(key); !Later(known, version) {
		i.absent.put(key, version)
	}
	return &State{Version: version}
}

func (i *Informer) changed(item any) {
	name, err := cache.DeletionHandlingObjectToName(item)
	if err != nil {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, key := range [...]types.NamespacedName{name.AsNamespacedName(), {Namespace: name.Namespace}} {
		for waiter := range i.waiting[key] {
			select {
			case waiter <- struct{}{}:
			default:
			}
		}
	}
}

// Expected returns the state that a write has left, or nil if the server must be asked.
// The caller has added a deletion to Deletions.
func (i *Informer) Expected(w Write) *State {
	switch w.Outcome {
	case Stored:
		return &State{Objects: []*shape.Object{&w.Object}, Version: w.Object.ResourceVersion}
	case Deleted:
		// An informer that has not had the object may yet get an earlier one of its name.
		uid := types.UID(w.Object.UID)
		i.mu.Lock()
		dropped := slices.Contains(i.dropped[:], uid)
		i.mu.Unlock()
		if dropped || slices.ContainsFunc(i.Cached(w.Key()), func(o metav1.Object) bool { return o.GetUID() == uid }) {
			return &State{}
		}
	}
	return nil
}

// Has reports whether readers of the informer get a state, or a later one.
func (i *Informer) Has(key types.NamespacedName, state *State) bool {
	if state == nil {
		return false
	}
	versions := map[string]string{}
	for _, o := range i.Cached(key) {
		if !i.Hides(o) {
			versions[o.GetName()] = o.GetResourceVersion()
		}
	}
	for _, o := range state.Objects {
		if i.Deletions.Has(o.UID) {
			continue
		}
		if cached, ok := versions[o.Name]; !ok || cached != o.ResourceVersion && !Later(cached, o.ResourceVersion) {
			return false
		}
		delete(versions, o.Name)
	}
	for _, cached := range versions {
		if state.Version != "" && !Later(cached, state.Version) {
			return false
		}
	}
	return true
}

// Later reports whether one resourceVersion is known to come after another.
func Later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// Ordered reports whether a resourceVersion can be compared with others.
func Ordered(version string) bool {
	_, err := resourceversion.CompareResourceVersion(version, version)
	return err == nil
}

// The server is asked what to wait for after firstAsk, and then ever less often. The
// informer may never show the state that was expected, if the object has gone again.
const firstAsk, maxAskInterval = 250 * time.Millisecond, 30 * time.Second

// Await returns once the informer has a state, which is nil if the server must be
// asked. It gives up when ctx ends, or after MaxLag.
func (i *Informer) Await(ctx context.Context, key types.NamespacedName, state *State) {
	ctx, cancel := context.WithTimeout(ctx, MaxLag)
	defer cancel()
	changed := make(chan struct{}, 1)
	defer i.notify(key, changed)()

	interval := firstAsk
	ask := func() {
		if current, err := i.Ask(ctx, key); err == nil {
			if state = &current; len(current.Objects) == 0 && key.Name != "" {
				state = i.Absent(key, current.Version)
			}
		}
	}
	if state == nil {
		ask()
	}
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for !i.Has(key, state) {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-timer.C:
			ask()
			interval = min(2*interval, maxAskInterval)
			timer.Reset(interval)
		}
	}
}

// notify has events of a key sent to changed, until the result is called.
func (i *Informer) notify(key types.NamespacedName, changed chan struct{}) (stop func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.waiting == nil {
		i.waiting = map[types.NamespacedName]map[chan struct{}]struct{}{}
	}
	if i.waiting[key] == nil {
		i.waiting[key] = map[chan struct{}]struct{}{}
	}
	i.waiting[key][changed] = struct{}{}
	return func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		if delete(i.waiting[key], changed); len(i.waiting[key]) == 0 {
			delete(i.waiting, key)
		}
	}
}
