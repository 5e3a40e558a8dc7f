package pace

import (
	"container/list"
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Ticket is work that waits for its turn.
type Ticket struct {
	ctx       context.Context // the work is dropped once it has ended
	claim     Claim
	work      func(*Turn)
	cancelled atomic.Bool
}

// Cancel drops the work, unless its turn has already come.
func (t *Ticket) Cancel() { t.cancelled.Store(true) }

// A queue serves resources in turn, and within a resource its tenants in turn.
type queue struct {
	resources rotation[schema.GroupResource, rotation[string, []*Ticket]]
}

func (q *queue) push(w *Ticket) {
	tickets := q.resources.at(w.claim.Resource).at(w.claim.Tenant)
	*tickets = append(*tickets, w)
}

// pop takes the next ticket whose resource and tenant both have room.
func (q *queue) pop(resourceHasRoom func(schema.GroupResource) bool, tenantHasRoom func(string) bool) (next *Ticket, found bool) {
	q.resources.serve(func(resource schema.GroupResource, tenants *rotation[string, []*Ticket]) (served, empty bool) {
		if resourceHasRoom(resource) {
			tenants.serve(func(tenant string, tickets *[]*Ticket) (served, empty bool) {
				if found = tenantHasRoom(tenant); found {
					next, (*tickets)[0] = (*tickets)[0], nil
					*tickets = (*tickets)[1:]
				}
				return found, len(*tickets) == 0
			})
		}
		return found, len(tenants.byKey) == 0
	})
	return next, found
}

// A rotation holds values by key, in the order of their next turns.
type rotation[K comparable, V any] struct {
	order list.List
	byKey map[K]*V
}

// at returns a key's value. A new one is last in the order.
func (r *rotation[K, V]) at(key K) *V {
	if r.byKey[key] == nil {
		if r.byKey == nil {
			r.byKey = map[K]*V{}
		}
		r.byKey[key] = new(V)
		r.order.PushBack(key)
	}
	return r.byKey[key]
}

// serve offers the turn to each value until one takes it. That one then goes
// last, or leaves if it is empty.
func (r *rotation[K, V]) serve(offer func(K, *V) (served, empty bool)) {
	for element := r.order.Front(); element != nil; element = element.Next() {
		key, _ := element.Value.(K)
		switch served, empty := offer(key, r.byKey[key]); {
		case served && empty:
			r.order.Remove(element)
			delete(r.byKey, key)
			return
		case served:
			r.order.MoveToBack(element)
			return
		}
	}
}
