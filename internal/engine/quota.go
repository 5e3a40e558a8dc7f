package engine

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A quota bounds what tenants' references can make the process open. Unknown
// kinds and forbidden scopes hold none of it, so they cannot crowd others out.
type quota struct {
	kindLimit, watchLimit int

	mu sync.Mutex
	// kinds counts the families of each kind.
	kinds   map[schema.GroupKind]int
	watches int
	// refused and freed say what happened since relieved last returned true.
	refused, freed bool
}

func (q *quota) takeKind(kind schema.GroupKind) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kinds[kind] == 0 && len(q.kinds) >= q.kindLimit {
		q.refused = true
		return false
	}
	if q.kinds == nil {
		q.kinds = map[schema.GroupKind]int{}
	}
	q.kinds[kind]++
	return true
}

func (q *quota) returnKind(kind schema.GroupKind) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kinds[kind]--; q.kinds[kind] == 0 {
		delete(q.kinds, kind)
		q.freed = true
	}
}

func (q *quota) takeWatch() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.watches >= q.watchLimit {
		q.refused = true
		return false
	}
	q.watches++
	return true
}

func (q *quota) returnWatch() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watches--
	q.freed = true
}

// relieved reports whether those who were refused should ask again.
func (q *quota) relieved() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.refused || !q.freed {
		return false
	}
	q.refused, q.freed = false, false
	return true
}
