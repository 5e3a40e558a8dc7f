package informers_test

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlevent "sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

type eventType string

const (
	listed    eventType = "add in the initial list"
	added     eventType = "add"
	updated   eventType = "update"
	resynced  eventType = "resync"
	deleted   eventType = "delete"
	tombstone eventType = "tombstone"
)

// An event holds summaries. A deleted object is its Old.
type event struct {
	Type     eventType
	Old, New client.Object
}

// A recorder is a handler that keeps its events by object, and checks what must hold for
// the events of any informer.
type recorder struct {
	// serial says that the handler must get one event at a time. An informer of several
	// namespaces does not promise that.
	serial bool
	// periodic says that resyncs come by the clock, so they are counted and not kept.
	periodic bool
	// historyLost allows an old object or a tombstone to lack its data.
	historyLost *atomic.Bool
	// slow is shut to hold the handler in its next call.
	slow gate
	busy atomic.Bool

	mu     sync.Mutex
	events map[client.ObjectKey][]event
	// state is what the events add up to.
	state map[client.ObjectKey]client.Object
	// resyncs counts those of each object since its last change.
	resyncs map[client.ObjectKey]int
	// lacking counts the objects that came without their data.
	lacking int
	faults  []error
}

func newRecorder(serial, periodic bool, historyLost *atomic.Bool) *recorder {
	return &recorder{
		serial: serial, periodic: periodic, historyLost: historyLost,
		events: map[client.ObjectKey][]event{}, state: map[client.ObjectKey]client.Object{}, resyncs: map[client.ObjectKey]int{},
	}
}

func (r *recorder) OnAdd(item any, isInInitialList bool) {
	if isInInitialList {
		r.record(event{Type: listed, New: item.(client.Object)})
	} else {
		r.record(event{Type: added, New: item.(client.Object)})
	}
}

func (r *recorder) OnUpdate(old, current any) {
	e := event{updated, old.(client.Object), current.(client.Object)}
	if e.Old.GetResourceVersion() == e.New.GetResourceVersion() {
		e.Type = resynced
	}
	r.record(e)
}

func (r *recorder) OnDelete(item any) {
	unknown, ok := item.(toolscache.DeletedFinalStateUnknown)
	if !ok {
		r.record(event{Type: deleted, Old: item.(client.Object)})
		return
	}
	last := unknown.Obj.(client.Object)
	if want := toolscache.MetaObjectToName(last).String(); unknown.Key != want {
		r.fault(fmt.Errorf("the tombstone of %s has the key %q", want, unknown.Key))
	}
	r.record(event{Type: tombstone, Old: last})
}

// predicate records the events that a controller's predicates get.
func (r *recorder) predicate() predicate.Predicate {
	return predicate.Funcs{
		CreateFunc: func(e ctrlevent.CreateEvent) bool {
			r.OnAdd(e.Object, e.IsInInitialList)
			return true
		},
		UpdateFunc: func(e ctrlevent.UpdateEvent) bool {
			r.OnUpdate(e.ObjectOld, e.ObjectNew)
			return true
		},
		DeleteFunc: func(e ctrlevent.DeleteEvent) bool {
			if e.DeleteStateUnknown {
				r.record(event{Type: tombstone, Old: e.Object})
			} else {
				r.record(event{Type: deleted, Old: e.Object})
			}
			return true
		},
	}
}

func (r *recorder) fault(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults = append(r.faults, err)
}

func (r *recorder) record(e event) {
	if r.busy.Swap(true) && r.serial {
		r.fault(errors.New("the handler was called again before it had returned"))
	}
	defer r.busy.Store(false)
	<-r.slow.opened()

	var key client.ObjectKey
	if e.Old != nil {
		e.Old, key = sharedSummary(e.Old), client.ObjectKeyFromObject(e.Old)
	}
	if e.New != nil {
		e.New, key = sharedSummary(e.New), client.ObjectKeyFromObject(e.New)
	}
	if key.Namespace == metav1.NamespaceSystem { // the server writes these when it likes
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.state[key]
	if (e.Type == updated || e.Type == tombstone) && last != nil && r.historyLost.Load() &&
		!reflect.DeepEqual(e.Old, last) && reflect.DeepEqual(e.Old, withoutData(last)) {
		e.Old = last
		r.lacking++
	}
	if err := e.follows(last); err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s of %s, after %v: %w", e.Type, key, outline(r.events[key]), err))
	}
	if e.Type == resynced && r.periodic {
		r.resyncs[key]++
		return
	}
	r.events[key] = append(r.events[key], e)
	delete(r.resyncs, key)
	if r.state[key] = e.New; e.New == nil {
		delete(r.state, key)
	}
}

// follows checks an event against the object that the handler last got, which may be nil.
func (e event) follows(last client.Object) error {
	switch {
	case e.Old == nil && last != nil:
		return errors.New("the handler has the object already")
	case e.Old != nil && last == nil:
		return errors.New("the handler does not have the object")
	case e.Old == nil, e.Type == deleted:
		return nil
	case e.Type == updated && number(e.New.GetResourceVersion()) < number(last.GetResourceVersion()):
		return fmt.Errorf("it goes back to the version %s", e.New.GetResourceVersion())
	case e.Type == resynced && !reflect.DeepEqual(last, e.New):
		return fmt.Errorf("the new object is not the one that the handler last got: %s", difference(last, e.New))
	case !reflect.DeepEqual(last, e.Old):
		return fmt.Errorf("the old object is not the one that the handler last got: %s", difference(last, e.Old))
	}
	return nil
}

// number is 0 for an empty version.
func number(resourceVersion string) int {
	n, _ := strconv.Atoi(resourceVersion)
	return n
}

func outline(events []event) (lines []string) {
	for _, e := range events {
		o := e.New
		if o == nil {
			o = e.Old
		}
		lines = append(lines, fmt.Sprintf("(%s at %s)", e.Type, o.GetResourceVersion()))
	}
	return lines
}

// A recording is a copy of what a recorder has so far.
type recording struct {
	events  map[client.ObjectKey][]event
	state   map[client.ObjectKey]client.Object
	resyncs map[client.ObjectKey]int
	lacking int
	// fault joins the first few.
	fault error
}

func (r *recorder) recording() recording {
	r.mu.Lock()
	defer r.mu.Unlock()
	return recording{maps.Clone(r.events), maps.Clone(r.state), maps.Clone(r.resyncs), r.lacking, errors.Join(r.faults[:min(3, len(r.faults))]...)}
}

func (r *recorder) version(key client.ObjectKey) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if o := r.state[key]; o != nil {
		return o.GetResourceVersion()
	}
	return ""
}

// errBehind marks a difference that further events may cure.
var errBehind = errors.New("our handler is behind")

// sameEvents compares object by object, since no order is promised between objects.
func sameEvents(stock, ours recording) (err error) {
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(stock.events)), maps.Keys(ours.events)) {
		want, got := stock.events[key], ours.events[key]
		for i := range min(len(want), len(got)) {
			if diff := difference(want[i], got[i]); diff != "" {
				return fmt.Errorf("event %d of %s differs: got %v, want %v: %s", i, key, outline(got), outline(want), diff)
			}
		}
		if len(got) > len(want) {
			return fmt.Errorf("too many events of %s: got %v, want %v", key, outline(got), outline(want))
		} else if len(got) < len(want) {
			err = fmt.Errorf("%w for %s: got %v, want %v", errBehind, key, outline(got), outline(want))
		}
	}
	return err
}

// sameState is for handlers that did not begin at the same version.
func sameState(stock, ours recording) error {
	if !reflect.DeepEqual(stock.state, ours.state) {
		return fmt.Errorf("%w: %s", errBehind, difference(stock.state, ours.state))
	}
	return nil
}
