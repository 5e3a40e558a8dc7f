package quota_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/duckwatch/duckwatch/internal/engine/quota"
	"github.com/duckwatch/duckwatch/internal/failure"
)

type holder struct{ evicted atomic.Bool }

func (h *holder) Evicted()        { h.evicted.Store(true) }
func (*holder) Tenants() []string { return nil }
func (*holder) String() string    { return "a thing" }

func take(q *quota.Quota[int], key int, tenants ...string) (*holder, error) {
	h := &holder{}
	return h, q.Take(quota.Request[int]{Key: key, Holder: h, Tenants: tenants}, h)
}

func TestEachTenantGetsItsFairShareWhateverTheOrder(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			q := &quota.Quota[int]{Limit: quota.Limit{Process: 22}}
			demand := strings.Split(strings.Repeat("a", 2)+strings.Repeat("b", 15)+strings.Repeat("c", 40), "")
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(demand), func(i, j int) { demand[i], demand[j] = demand[j], demand[i] })
			var holders []*holder
			for key, tenant := range demand {
				if h, err := take(q, key, tenant); err == nil {
					holders = append(holders, h)
				}
			}
			synctest.Wait()
			if got, want := q.Held(), (map[string]int{"a": 2, "b": 10, "c": 10}); !maps.Equal(got, want) {
				t.Errorf("seed %d: the tenants hold %v, want %v", seed, got, want)
			}
			if left := slices.DeleteFunc(holders, func(h *holder) bool { return h.evicted.Load() }); len(left) != 22 {
				t.Errorf("seed %d: %d holders have not been told of an eviction, want 22", seed, len(left))
			}
		})
	}
}

func TestASharedPlaceIsChargedOnceAndFreedByItsLastHolder(t *testing.T) {
	q := &quota.Quota[int]{Limit: quota.Limit{Process: 1}}
	first, _ := take(q, 1, "a")
	second, err := take(q, 1, "b")
	if err != nil {
		t.Fatal(err)
	}
	q.Return(1, first)
	if _, err := take(q, 2, "b"); !errors.Is(err, failure.ErrRefused) {
		t.Fatalf("a slot that is still held was given away: %v", err)
	}
	q.Relieved(false)
	if _, err := take(q, 2, "b"); err == nil || q.Relieved(false) {
		t.Fatal("those who were refused are to ask again, although nothing has changed")
	}
	if q.Return(1, second); !q.Relieved(false) || q.Room("b") != 1 {
		t.Fatal("the slot was not freed")
	}
}

func TestATenantsLimitHoldsWhileThereIsRoom(t *testing.T) {
	q := &quota.Quota[int]{Limit: quota.Limit{Process: 10, Tenant: 1, What: "things"}}
	_, _ = take(q, 1, "a")
	if _, err := take(q, 2, "a"); !strings.Contains(fmt.Sprint(err), "a thing would pass the limit of 1 things for each tenant") {
		t.Errorf("got %v", err)
	}
	if _, err := take(q, 2, "a", "b"); err != nil || q.Held()["b"] != 1 {
		t.Errorf("a slot that b needs too was not charged to it: %v, %v", err, q.Held())
	}
}
