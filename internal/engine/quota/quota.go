// Package quota shares what a process has only so much of among its tenants. A tenant
// may take whatever is free. Once nothing is, the tenant that holds most gives way to any
// that holds less, so each is sure of an equal share.
package quota

import (
	"container/list"
	"fmt"
	"slices"
	"sync"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Holder has been given a slot.
type Holder interface {
	// Evicted says, on a goroutine of its own, that the slot has been taken away. The holder
	// should ask again on behalf of all its tenants, since another may have a right to it.
	Evicted()
	// Tenants returns those that need the slot now.
	Tenants() []string
}

// A Limit bounds one sort of thing.
type Limit struct {
	// Process and Tenant are zero for no limit.
	Process, Tenant int
	// What is the plural of the thing, and Option what sets Process.
	What, Option string
}

// Refusal is the error of a reference whose subject would pass one of the two limits.
func (l Limit) Refusal(subject string, ofTenant bool) error {
	if ofTenant {
		return failure.New(failure.Refused, "reference refused: %s would pass the limit of %d %s for each tenant; raise it with duck.WithTenantLimits", subject, l.Tenant, l.What)
	}
	return failure.New(failure.Refused, "reference refused: %s would pass the limit of %d %s; raise it with duck.%s", subject, l.Process, l.What, l.Option)
}

// A Quota counts slots, each of which is named by a K and charged to one tenant. It is
// safe for concurrent use.
type Quota[K comparable] struct {
	Limit Limit

	mu    sync.Mutex
	slots map[K]*slot[K]
	// held lists the keys of each tenant's slots, the newest last.
	held map[string]*list.List
	// refused and changed say what has happened since Relieved last returned true.
	refused, changed bool
}

type slot[K comparable] struct {
	tenant  string
	element *list.Element
	holders []Holder
}

// A Request asks for a slot.
type Request[K comparable] struct {
	// Key names the slot. One that is taken already is shared, at no charge.
	Key    K
	Holder Holder
	// Tenants are those that need it. The one that holds least is charged.
	Tenants []string
	// Replaces lets it pass the limits by one, because it is about to free others.
	Replaces bool
}

// Take gives a slot, or else the error for the references that needed subject.
func (q *Quota[K]) Take(r Request[K], subject fmt.Stringer) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.slots[r.Key]; p != nil {
		if !slices.Contains(p.holders, r.Holder) {
			p.holders = append(p.holders, r.Holder)
		}
		return nil
	}

	tenant, extra := q.poorest(r.Tenants), 0
	if r.Replaces {
		extra = 1
	}
	ofTenant := q.Limit.Tenant > 0 && q.count(tenant) >= q.Limit.Tenant+extra
	if ofTenant || len(q.slots) >= q.Limit.Process+extra && !q.evictFor(tenant) {
		q.refused = true
		return q.Limit.Refusal(subject.String(), ofTenant)
	}

	q.add(r.Key, tenant, []Holder{r.Holder})
	return nil
}

func (q *Quota[K]) add(key K, tenant string, holders []Holder) {
	if q.slots == nil {
		q.slots, q.held = map[K]*slot[K]{}, map[string]*list.List{}
	}
	if q.held[tenant] == nil {
		q.held[tenant] = list.New()
	}
	q.slots[key] = &slot[K]{tenant, q.held[tenant].PushBack(key), holders}
	q.changed = true // those who were refused this very slot may now share it
}

// poorest returns the tenant that holds least, or "" if there is none.
func (q *Quota[K]) poorest(tenants []string) string {
	if len(tenants) == 0 {
		return ""
	}
	return slices.MinFunc(tenants, func(a, b string) int { return q.count(a) - q.count(b) })
}

// Recharge moves each slot that its tenant no longer needs to one that does. It asks every
// holder, so it does nothing unless somebody has been refused.
func (q *Quota[K]) Recharge() {
	holders := map[K][]Holder{}
	q.mu.Lock()
	for key, p := range q.slots {
		if !q.refused {
			break
		}
		holders[key] = slices.Clone(p.holders)
	}
	q.mu.Unlock()

	for key, all := range holders {
		var tenants []string
		for _, h := range all {
			tenants = append(tenants, h.Tenants()...)
		}
		q.mu.Lock()
		if p := q.slots[key]; p != nil && len(tenants) > 0 && !slices.Contains(tenants, p.tenant) {
			q.remove(key)
			q.add(key, q.poorest(tenants), p.holders)
		}
		q.mu.Unlock()
	}
}

func (q *Quota[K]) count(tenant string) int {
	if held := q.held[tenant]; held != nil {
		return held.Len()
	}
	return 0
}

// evictFor takes the newest slot of the tenant that holds most, if that one is then left
// with no fewer than this one. So no two tenants take turns at evicting each other.
func (q *Quota[K]) evictFor(tenant string) bool {
	var most *list.List
	for _, held := range q.held {
		if most == nil || held.Len() > most.Len() {
			most = held
		}
	}
	if most == nil || most.Len() < q.count(tenant)+2 {
		return false
	}
	key := most.Back().Value.(K)
	for _, h := range q.slots[key].holders {
		go h.Evicted()
	}
	q.remove(key)
	return true
}

func (q *Quota[K]) remove(key K) {
	p := q.slots[key]
	delete(q.slots, key)
	if q.held[p.tenant].Remove(p.element); q.count(p.tenant) == 0 {
		delete(q.held, p.tenant)
	}
	q.changed = true
}

// Return gives up a holder's share in a slot, if it still has one.
func (q *Quota[K]) Return(key K, h Holder) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.slots[key]; p != nil {
		if p.holders = slices.DeleteFunc(p.holders, func(other Holder) bool { return other == h }); len(p.holders) == 0 {
			q.remove(key)
		}
	}
}

// Room returns how many more slots a tenant can take with nobody evicted.
func (q *Quota[K]) Room(tenant string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	room := q.Limit.Process - len(q.slots)
	if q.Limit.Tenant > 0 {
		room = min(room, q.Limit.Tenant-q.count(tenant))
	}
	return room
}

// Relieved reports, once, that those who were refused should ask again. With anyway set it
// does so although no slot has changed hands, since their tenants may have.
func (q *Quota[K]) Relieved(anyway bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.refused || !q.changed && !anyway {
		return false
	}
	q.refused, q.changed = false, false
	return true
}

// Held returns how many slots each tenant is charged for.
func (q *Quota[K]) Held() map[string]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	counts := make(map[string]int, len(q.held))
	for tenant, held := range q.held {
		counts[tenant] = held.Len()
	}
	return counts
}
