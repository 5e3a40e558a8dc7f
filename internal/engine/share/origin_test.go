package share

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

// An origin keeps the contract of package source and no more: each wake comes some time after reads
// reflect its change, and in no order.
type origin struct {
	// later takes each wake. It must not call it at once.
	later func(func())

	mu      sync.Mutex
	objects map[string]*shape.Object
	// state is the error of every read. Objects change with no wake while there is one.
	state error
	// inDoubt holds the names whose reads are pending for a write.
	inDoubt sets.Set[string]
	open    []*hold
	opened  int
}

func newOrigin(later func(func())) *origin {
	return &origin{later: later, objects: map[string]*shape.Object{}, inDoubt: sets.New[string]()}
}

var errPending = failure.New(failure.Pending, "pending")

func (o *origin) Subscribe(q source.Query, subscriber source.Subscriber) source.Subscription {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := &hold{origin: o, query: q, subscriber: subscriber}
	o.open, o.opened = append(o.open, h), o.opened+1
	return h
}

// put deletes the object for the empty value.
func (o *origin) put(name, value, version string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change := source.Change{Type: source.Updated, Old: o.objects[name]}
	if delete(o.objects, name); value != "" {
		change.New = &shape.Object{Namespace: "ns", Name: name, ResourceVersion: version, Labels: shape.NewLabels(map[string]string{"set": value})}
		o.objects[name] = change.New
	}
	for _, h := range o.open {
		if o.state == nil && change.Old != change.New {
			h.wake(change)
		}
	}
}

func (o *origin) setState(state error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.open {
		if failure.ReasonOf(state) != failure.ReasonOf(o.state) && failure.ReasonOf(state) != failure.Pending {
			h.wake(source.Change{Type: source.Synced})
		}
	}
	o.state = state
}

func (o *origin) doubt(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.inDoubt.Insert(name)
}

func (o *origin) settle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.inDoubt.Clear()
	for _, h := range o.open {
		if h.held {
			h.held = false
			h.wake(source.Change{Type: source.Synced, CaughtUp: true})
		}
	}
}

// A hold is one of an origin's subscriptions.
type hold struct {
	*origin
	query      source.Query
	subscriber source.Subscriber
	// held says that a read has been pending for a write.
	held bool
}

func (h *hold) wake(change source.Change) { h.later(func() { h.subscriber.Wake(h, change) }) }

func (h *hold) Query() source.Query           { return h.query }
func (h *hold) Subscriber() source.Subscriber { return h.subscriber }

func (h *hold) check(inDoubt bool) error {
	switch {
	case !slices.Contains(h.open, h):
		return errPending
	case h.state == nil && inDoubt:
		h.held = true
		return errPending
	}
	return h.state
}

func (h *hold) Err() error {
	_, err := h.List()
	return err
}

func (h *hold) Get(namespace, name string) (*shape.Object, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.check(h.inDoubt.Has(name)); err != nil {
		return nil, err
	}
	if h.objects[name] == nil {
		return nil, failure.Missing(schema.GroupResource{}, namespace, name)
	}
	return h.objects[name], nil
}

func (h *hold) List() ([]*shape.Object, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.check(len(h.inDoubt) > 0); err != nil {
		return nil, err
	}
	return slices.Collect(maps.Values(h.objects)), nil
}

func (h *hold) Cancel() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open = slices.DeleteFunc(h.open, func(other *hold) bool { return other == h })
}
