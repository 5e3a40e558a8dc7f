package tracker

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

const (
	// maxCauses is how many wakes of one observer are told.
	maxCauses = 8
	// historyLength is how many wakes a tracker remembers once their passes have
	// begun. A bound for each observer would cost more than its references do.
	historyLength = 4096
)

// A wake waits for its observer's next pass.
type wake struct {
	subscription    source.Subscription
	change          source.ChangeType
	namespace, name string
	unixNano        int64
	earlier         *wake
}

// push puts the wake at the head of a list, newest first, and returns the list.
func (w wake) push(latest *wake) *wake {
	link := &latest
	for n := 1; *link != nil && n < maxCauses; n++ {
		link = &(*link).earlier
	}
	head := *link // the oldest of a full list is used again
	if *link = nil; head == nil {
		head = new(wake)
	}
	w.earlier = latest
	*head = w
	return head
}

// A record is a wake that holds on to nothing of the source's.
type record struct {
	observer types.NamespacedName
	query    source.Query
	wake
}

// records returns a list of wakes, which may be nil, oldest first.
func (w *wake) records(observer types.NamespacedName) []record {
	var records []record
	for ; w != nil; w = w.earlier {
		r := record{observer, w.subscription.Query(), *w}
		r.subscription, r.earlier = nil, nil
		records = append(records, r)
	}
	slices.Reverse(records)
	return records
}

// A history is a ring of a tracker's latest wakes.
type history struct {
	records []record
	oldest  int
}

func (h *history) add(records []record) {
	for _, r := range records {
		if len(h.records) < historyLength {
			h.records = append(h.records, r)
			continue
		}
		h.records[h.oldest] = r
		h.oldest = (h.oldest + 1) % historyLength
	}
}

// of returns an observer's records, oldest first.
func (h *history) of(observer types.NamespacedName) []record {
	var records []record
	for i := range h.records {
		if r := &h.records[(h.oldest+i)%len(h.records)]; r.observer == observer {
			records = append(records, *r)
		}
	}
	return records
}

func causesOf(records []record) []Cause {
	var causes []Cause
	for _, r := range records[max(0, len(records)-maxCauses):] {
		causes = append(causes, Cause{
			Reference: dependencyOf(r.query), Change: string(r.change),
			Namespace: r.namespace, Name: r.name, Time: time.Unix(0, r.unixNano),
		})
	}
	return causes
}
