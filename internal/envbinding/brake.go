package envbinding

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// Rolls that may be part of a loop are free this many times, and then this far apart.
const (
	freeRolls    = 10
	rollInterval = 2 * time.Minute
)

// brakes remembers the latest of those rolls. An edit of the binding, or a restart, starts afresh.
type brakes struct{ limiters *lru.Cache }

func newBrakes() brakes { return brakes{lru.New(10_000)} }

// brake returns that of one subject, or for "" that of the binding's values.
func (p *pass) brake(subject string) *rate.Limiter {
	key := fmt.Sprint(p.binding.UID, "/", p.binding.Generation, "/", subject)
	cached, _ := p.brakes.limiters.Get(key)
	limiter, ok := cached.(*rate.Limiter)
	if !ok {
		limiter = rate.NewLimiter(rate.Every(rollInterval), freeRolls)
		p.brakes.limiters.Add(key, limiter)
	}
	return limiter
}

// A brakeError names nothing that varies, since a binding may read its own status.
type brakeError struct{ reason, message string }

func (e brakeError) Error() string { return e.message }

// brakeValues fails if new values keep coming from what bindings themselves change: a kind of
// their subjects, or an EnvBinding.
func (p *pass) brakeValues(next values) error {
	last := p.cached(p.stored.Status.ConfigMapName)
	if last == nil || last.Name == p.names.of(next) {
		return nil
	}
	changed := p.difference(summary{last.Data, p.stored.Status.SecretKeys}, summary{digestsOf(next.data), next.secrets})
	for _, variable := range p.binding.Spec.Env {
		kind := schema.FromAPIVersionAndKind(variable.From.APIVersion, variable.From.Kind).GroupKind()
		if changed.Has(variable.Name) && (kind == p.selection.kind.GroupKind() || kind == p.binding.GetGroupVersionKind().GroupKind()) {
			if p.brake("").Allow() {
				return nil
			}
			p.retry = true
			return brakeError{"FeedsItself", fmt.Sprintf("%s keeps changing, and comes from %s %q, which binding may itself change; "+
				"new values are now taken every %v; read a field that a roll does not change", variable.Name, kind.Kind, variable.From.Name, rollInterval)}
		}
	}
	return nil
}

// reverted names the managers of a workload that keeps losing its entries, the latest first.
// The server records who sets a field, but not who removes one.
func (p *pass) reverted(ctx context.Context, w *workload) error {
	p.retry = true
	var managers []metav1.ManagedFieldsEntry
	if client, err := p.workloads(ctx, w); err == nil {
		if live, err := client.Get(p.asAccount(ctx), w.Metadata.Name, metav1.GetOptions{}); err == nil {
			managers = live.GetManagedFields()
		}
	}
	slices.SortStableFunc(managers, func(a, b metav1.ManagedFieldsEntry) int {
		return ptr.Deref(b.Time, metav1.Time{}).Compare(ptr.Deref(a.Time, metav1.Time{}).Time)
	})
	var writers []string
	for _, entry := range managers {
		if name := strconv.Quote(entry.Manager); entry.Manager != fieldManager && entry.Subresource == "" && !slices.Contains(writers, name) {
			writers = append(writers, name)
		}
	}
	cure := "have that writer leave our entries alone"
	if p.binding.Spec.Inject != v1alpha1.InjectEnv {
		cure = "use inject: Env, or " + cure
	}
	return brakeError{"Reverted", fmt.Sprintf("another writer keeps undoing the binding of %s %q, which is now bound again only every %v; "+
		"its writers, the latest first, are [%s]; %s",
		w.Kind, w.Metadata.Name, rollInterval, strings.Join(writers[:min(len(writers), 3)], ", "), cure)}
}
