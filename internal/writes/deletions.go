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
type Deletions struct {
	// some spares readers the mutex while there are none.
	some atomic.Bool

	mu    sync.Mutex
	uids  map[string]struct{}
	order []deletion
}

type deletion struct {
	uid string
	at  time.Time
}

// Add notes a deletion.
func (d *Deletions) Add(uid string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.expire()
	if d.uids == nil {
		d.uids = map[string]struct{}{}
	}
	d.uids[uid], d.order = struct{}{}, append(d.order, deletion{uid, time.Now()})
	d.some.Store(true)
}

// Any reports whether there may be any. It takes nil as empty, as Has does.
func (d *Deletions) Any() bool { return d != nil && d.some.Load() }

// Has reports whether the object has been deleted.
func (d *Deletions) Has(uid string) bool {
	if !d.Any() {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.expire()
	_, deleted := d.uids[uid]
	return deleted
}

// Clear forgets them all, because a restored server may have the objects again.
func (d *Deletions) Clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.order = nil
	d.expire()
}

func (d *Deletions) expire() {
	for len(d.order) > 0 && time.Since(d.order[0].at) > MaxLag {
		delete(d.uids, d.order[0].uid)
		d.order = d.order[1:]
	}
	if len(d.order) == 0 {
		d.uids, d.order = nil, nil
		d.some.Store(false)
	}
}
