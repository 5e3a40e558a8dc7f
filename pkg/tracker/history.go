package tracker

import (
	"slices"
	"time"

	"github.com/duckwatch/duckwatch/internal/source"
)

// historyLength is how many wakes an observer remembers.
const historyLength = 8

// A wake is a Cause in the form that is cheapest to record.
type wake struct {
	// Once the subscription is released, its query is kept instead, so that the
	// history holds on to nothing of the source's.
	subscription source.Subscription
	query        *source.Query

	change          source.ChangeType
	namespace, name string
	unixNano        int64
}

// A history is an observer's latest wakes, oldest first.
type history struct {
	wakes []wake
	// fresh counts those that came since the last pass began.
	fresh int
}

func (h *history) record(subscription source.Subscription, change source.Change) {
	w := wake{subscription: subscription, change: change.Type, unixNano: time.Now().UnixNano()}
	if change.New != nil {
		w.namespace, w.name = change.New.Namespace, change.New.Name
	} else if change.Old != nil {
		w.namespace, w.name = change.Old.Namespace, change.Old.Name
	}
	if len(h.wakes) == historyLength {
		h.wakes = slices.Delete(h.wakes, 0, 1)
	}
	h.wakes = append(h.wakes, w)
	h.fresh = min(h.fresh+1, historyLength)
}

func (h *history) takeFresh() []wake {
	if h.fresh == 0 {
		return nil
	}
	fresh := slices.Clone(h.wakes[len(h.wakes)-h.fresh:])
	h.fresh = 0
	return fresh
}

func (h *history) release(subscription source.Subscription) {
	for i := range h.wakes {
		if w := &h.wakes[i]; w.subscription == subscription {
			w.subscription, w.query = nil, new(subscription.Query())
		}
	}
}

func causesOf(wakes []wake) []Cause {
	var causes []Cause
	for _, w := range wakes {
		if w.query == nil {
			w.query = new(w.subscription.Query())
		}
		causes = append(causes, Cause{
			Reference: dependencyOf(*w.query), Change: string(w.change),
			Namespace: w.namespace, Name: w.name, Time: time.Unix(0, w.unixNano),
		})
	}
	return causes
}
