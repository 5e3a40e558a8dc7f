package engine_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

// stranger is a user to whom the simulated server denies everything.
const stranger = "stranger"

// connect returns a context for the connection that the model's observers read from.
func (m *model) connect(ctx context.Context) context.Context {
	if m.user != "" {
		ctx = duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: m.user})
	}
	if m.token != "" {
		config := m.server.config("cluster")
		config.BearerToken = m.token
		ctx = duck.WithCluster(ctx, "edge", config)
	}
	return ctx
}

// rotate gives the cluster new credentials, as a pass of some other observer would.
func (m *model) rotate() {
	m.rotations++
	m.troubled, m.token = true, "token"+strconv.Itoa(m.rotations)
	must(m.auditor.Connection(source.TargetOf(m.connect(m.ctx)), "observers"))
}

// followRotation makes a pass of each observer that last read with other credentials. It
// must have been woken for that.
func (m *model) followRotation() {
	synctest.Wait()
	for key, o := range m.observers {
		if slices.ContainsFunc(slices.Collect(maps.Values(o.last)), func(s sighting) bool { return s.token != m.token }) {
			if m.takeWakes(key) == 0 {
				m.t.Fatalf("guarantee 1: %s was not woken when its cluster got new credentials", key)
			}
			m.pass(key, slices.Collect(maps.Keys(o.last)), nil)
		}
	}
}

// readAsOutsiders repeats a pass's first read as a user who may read nothing, and in a cluster
// that has nothing. Neither must ever see an object.
func (m *model) readAsOutsiders(key types.NamespacedName, needs []need) {
	if len(needs) == 0 || m.watchLimit > 0 || m.user+m.token == "" {
		return
	}
	_ = m.outsiders.Observe(m.t.Context(), key, func(ctx context.Context) error {
		seen, err := needs[0].read(duck.WithImpersonation(m.connect(ctx), rest.ImpersonationConfig{UserName: stranger}))
		if needs[0].how != byTrack && (err == nil || apierrors.IsNotFound(err)) {
			m.t.Fatalf("a stranger read %+v as %v, %v", needs[0], seen, err)
		}
		seen, err = needs[0].read(duck.WithCluster(ctx, "empty", newServer(0).config("cluster")))
		if len(seen) > 0 || err != nil && !apierrors.IsNotFound(err) && !errors.Is(err, duck.ErrPending) {
			m.t.Fatalf("an empty cluster gave %+v as %v, %v", needs[0], seen, err)
		}
		return nil
	})
}
