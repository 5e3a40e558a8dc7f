package adoption_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A world is a cluster with a factory on it: the fake, or the real server.
type world struct {
	t      *testing.T
	ctx    context.Context
	client dynamic.Interface
	// home is the observers' namespace, and away is another.
	home, away string
	// patience is how long a wake may take. The fake gets none.
	patience time.Duration

	install, remove func(testenv.CRD)
	revoke          func(testenv.CRD) // everywhere
	grant           func(crd testenv.CRD, namespace string)

	// tenant may be impersonated while impersonable says so, and has what tenantMay gives it at home.
	tenant       string
	impersonable func(bool)
	tenantMay    func(crd testenv.CRD, read bool)
}

// conform runs one promise on both worlds.
func conform(t *testing.T, promise func(*testing.T, *world)) {
	t.Parallel()
	t.Run("fake", func(t *testing.T) { promise(t, fakeWorld(t)) })
	t.Run("real", func(t *testing.T) { promise(t, realWorld(t)) })
}

func fakeWorld(t *testing.T) *world {
	ctx, cluster := duckfake.With(t.Context())
	return &world{
		t: t, ctx: ctx, client: cluster.As("admin").Client(), home: "home", away: "home-2",
		install: func(crd testenv.CRD) {
			for _, version := range crd.Definition().Spec.Versions {
				cluster.InstallKind(duckfake.Kind{
					GroupVersionKind: crd.GVK().GroupKind().WithVersion(version.Name),
					Resource:         crd.GVR().Resource, ClusterScoped: crd.ClusterScoped,
				})
			}
		},
		remove: func(crd testenv.CRD) { cluster.RemoveKind(crd.GVK().GroupKind()) },
		revoke: func(crd testenv.CRD) { cluster.Revoke(crd.GVK().GroupKind(), tracker.AllNamespaces) },
		grant:  func(crd testenv.CRD, namespace string) { cluster.Grant(crd.GVK().GroupKind(), namespace) },

		tenant: "tenant",
		impersonable: func(may bool) {
			map[bool]func(string){true: cluster.GrantImpersonation, false: cluster.RevokeImpersonation}[may]("tenant")
		},
		tenantMay: func(crd testenv.CRD, read bool) {
			tenant := cluster.As("tenant")
			map[bool]func(schema.GroupKind, string){true: tenant.Grant, false: tenant.Revoke}[read](crd.GVK().GroupKind(), "home")
		},
	}
}

func realWorld(t *testing.T) *world {
	id, home := env.Identity(t), env.Namespace(t)
	grants, tenant := map[string]*testenv.Grant{}, env.Identity(t)
	set := func(name string, on bool, grant func() *testenv.Grant) {
		if on {
			grants[name] = grant()
		} else if grants[name] != nil {
			grants[name].Revoke(t)
		}
	}
	return &world{
		t: t, ctx: withFactory(t, id.Config(), duck.WithAccessRecheck(time.Second)), client: env.Dynamic,
		home: home, away: env.CreateNamespace(t, home+"-2"), patience: testenv.Timeout,
		install: func(crd testenv.CRD) {
			if grants[crd.Name()] == nil {
				grants[crd.Name()] = id.Grant(t, "", testenv.Rule(crd.Resource()))
			}
			env.InstallCRD(t, crd)
		},
		remove: func(crd testenv.CRD) { env.RemoveCRD(t, crd) },
		revoke: func(crd testenv.CRD) { grants[crd.Name()].Revoke(t) },
		grant:  func(crd testenv.CRD, namespace string) { id.Grant(t, namespace, testenv.Rule(crd.Resource())) },

		tenant: tenant.User,
		impersonable: func(may bool) {
			set("impersonate", may, func() *testenv.Grant { return id.GrantImpersonation(t, tenant) })
		},
		tenantMay: func(crd testenv.CRD, read bool) {
			set("tenant "+crd.Name(), read, func() *testenv.Grant { return tenant.Grant(t, home, testenv.Rule(crd.Resource())) })
		},
	}
}

// declare gives crd a group of its own, and does not install it.
func (w *world) declare(crd testenv.CRD) objects {
	crd.Group = env.Group()
	o := objects{w.t, w.client, crd, w.home}
	if crd.ClusterScoped {
		o.namespace = ""
	}
	return o
}

func (w *world) builds() objects {
	o := w.declare(testenv.CRD{Kind: "Build"})
	w.install(o.crd)
	return o
}

// An observer makes the same read in every pass. Its answer is what the read
// returns, followed by the reason of any error.
type observer struct {
	*world
	key     types.NamespacedName
	tracker *tracker.Tracker
	read    func(context.Context) (string, error)
	err     error
	woken   chan struct{}
	wakes   atomic.Int32
}

func (w *world) observer(read func(context.Context) (string, error), options ...tracker.Option) *observer {
	o := &observer{world: w, key: types.NamespacedName{Namespace: w.home, Name: "observer"}, read: read, woken: make(chan struct{}, 1)}
	o.tracker = tracker.New(w.ctx, func(types.NamespacedName) {
		o.wakes.Add(1)
		select {
		case o.woken <- struct{}{}:
		default:
		}
	}, options...)
	return o
}

func (o *observer) pass() (answer string) {
	select {
	case <-o.woken:
	default:
	}
	o.err = o.tracker.Observe(o.ctx, o.key, func(ctx context.Context) (err error) {
		answer, err = o.read(ctx)
		return err
	})
	return answer + tracker.Reason(o.err)
}

func (o *observer) awaitWake(state, want string) {
	o.t.Helper()
	if len(o.woken) > 0 {
		return
	}
	select {
	case <-o.woken:
	case <-time.After(o.patience):
		o.t.Fatalf("not woken after %s (%v), want %q", state, o.err, want)
	}
}

// reads checks the first answer that is not ErrPending.
func (o *observer) reads(want string) *observer {
	o.t.Helper()
	got := o.pass()
	for ; errors.Is(o.err, duck.ErrPending); got = o.pass() {
		o.awaitWake(got, want)
	}
	if got != want {
		o.t.Fatalf("read %q (%v), want %q", got, o.err, want)
	}
	return o
}

// wakesTo makes a pass for each wake, and none without, until one gives want.
func (o *observer) wakesTo(want string) {
	o.t.Helper()
	for got := "the change"; got != want; got = o.pass() {
		o.awaitWake(got, want)
	}
}
