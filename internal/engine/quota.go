package engine

import "sync"

// A quota bounds what tenants' references can make the process open. Unknown
// kinds, forbidden scopes and watches that wait for their first turn hold none of
// it, so they cannot crowd others out.
type quota struct {
	kindLimit, watchLimit int

	mu             sync.Mutex
	kinds, watches int
	// refused and freed say what happened since takeRelief last returned true.
	refused, freed bool
}

func (q *quota) takeKind() bool { return q.take(&q.kinds, q.kindLimit) }
func (q *quota) returnKind()    { q.give(&q.kinds) }
func (q *quota) returnWatch()   { q.give(&q.watches) }

// takeWatch lets a watch pass the limit if it is about to free another's place.
func (q *quota) takeWatch(replaces bool) bool {
	if replaces {
		return q.take(&q.watches, q.watchLimit+1)
	}
	return q.take(&q.watches, q.watchLimit)
}

// room returns how many more watches may be opened.
func (q *quota) room() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.watchLimit - q.watches
}

func (q *quota) take(used *int, limit int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if *used >= limit {
		q.refused = true
		return false
	}
	*used++
	return true
}

func (q *quota) give(used *int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	*used--
	q.freed = true
}

// takeRelief reports, once, that those who were refused should ask again.
func (q *quota) takeRelief() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.refused || !q.freed {
		return false
	}
	q.refused, q.freed = false, false
	return true
}
