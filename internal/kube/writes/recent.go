package writes

import (
	"sync"
	"sync/atomic"
	"time"
)

// MaxLag is how far behind a watch or an informer is taken to be at the most.
const MaxLag = 5 * time.Minute

// Deletions holds the UIDs of the objects that the process has deleted within MaxLag.
// The answer to a deletion has no resourceVersion, so the UID is all that tells a
// lagging watch's news of such an object from that of a successor. The zero value is
// empty, and safe for concurrent use.
type Deletions struct{ uids recent[string, struct{}] }

// Add notes a deletion.
func (d *Deletions) Add(uid string) { d.uids.put(uid, struct{}{}) }

// Has reports whether the object has been deleted. It takes nil as empty.
func (d *Deletions) Has(uid string) (deleted bool) {
	if d != nil {
		_, deleted = d.uids.get(uid)
	}
	return deleted
}

// Clear forgets them all, because a restored server may have the objects again.
func (d *Deletions) Clear() {
	d.uids.mu.Lock()
	defer d.uids.mu.Unlock()
	d.uids.order = nil
	d.uids.expire()
}

// recent is a map whose values go after MaxLag. It is read for every event, and is
// nearly always empty, so that case takes no lock.
type recent[K comparable, V any] struct {
	some atomic.Bool

	mu     sync.Mutex
	values map[K]*dated[K, V]
	order  []*dated[K, V]
}

type dated[K comparable, V any] struct {
	key   K
	value V
	at    time.Time
}

func (r *recent[K, V]) put(key K, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	if r.values == nil {
		r.values = map[K]*dated[K, V]{}
	}
	added := &dated[K, V]{key, value, time.Now()}
	r.values[key], r.order = added, append(r.order, added)
	r.some.Store(true)
}

func (r *recent[K, V]) get(key K) (value V, found bool) {
	if !r.some.Load() {
		return value, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	if d := r.values[key]; d != nil {
		return d.value, true
	}
	return value, false
}

func (r *recent[K, V]) expire() {
	for len(r.order) > 0 && time.Since(r.order[0].at) > MaxLag {
		if oldest := r.order[0]; r.values[oldest.key] == oldest {
			delete(r.values, oldest.key)
		}
		r.order[0], r.order = nil, r.order[1:]
	}
	if len(r.order) == 0 {
		r.values, r.order = nil, nil
		r.some.Store(false)
	}
}
