package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func as(user string, inner read) read {
	return func(ctx context.Context) (string, error) {
		return inner(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: user}))
	}
}

func getLive(ref tracker.Reference) read {
	return func(ctx context.Context) (string, error) {
		w, err := tracker.GetLive[widget](ctx, ref)
		if err != nil {
			return "", err
		}
		return w.Spec.Value, nil
	}
}

// each makes several reads in one pass, and sums up each as its value or its error's reason.
func each(reads ...read) read {
	return func(ctx context.Context) (string, error) {
		var answers []string
		var errs []error
		for _, one := range reads {
			value, err := one(ctx)
			if answers = append(answers, value+tracker.Reason(err)); errors.Is(err, duck.ErrPending) {
				errs = append(errs, err)
			}
		}
		return strings.Join(answers, " "), errors.Join(errs...)
	}
}

// connections waits until the factory has so many besides its own.
func (r *rig) connections(want int) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		all := r.factory.Connections()
		return equal(fmt.Sprintf("the connections %+v", all), len(all)-1, want)
	})
}

func TestEveryReadUsesTheFactoryOfItsContext(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.paint("a", "1", "red")
	tenant := env.Identity(t)
	limited, err := duck.NewInformerFactory(r.ctx, tenant.Config())
	check(t, err)
	reads := each(get(w.ref("a")), field(w.ref("a"), ".spec.value"), list(w.selector("red")))
	r.observe(w.namespace, reads).sees("1 1 a=1")

	o := r.observe(w.namespace, func(ctx context.Context) (string, error) {
		return each(reads, getLive(w.ref("a")))(duck.WithInformerFactory(ctx, limited))
	}).sees("Forbidden <nil>Forbidden Forbidden Forbidden")
	tenant.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	o.sees("1 1 a=1 1")
}

func TestEachIdentityOfOnePassSeesWhatItsOwnRightsAllow(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	alice, grant := reader(w, w.namespace)
	bob, r := env.Identity(t), newRig(t, env.Config(), duck.WithAccessRecheck(time.Second))
	a := w.ref("a")
	o := r.observe(w.namespace, each(get(a), as(alice.User, get(a)), as(bob.User, get(a)))).sees("1 1 Forbidden")
	r.observe(w.namespace, each(as(alice.User, getLive(a)), as(bob.User, getLive(a)))).sees("1 Forbidden")
	refused := r.observe(w.namespace, as(bob.User, get(a))).fails("Forbidden", "grant get, list and watch on it to "+bob.User)
	if _, err := refused.answer(); errors.Is(err, duck.ErrCannotImpersonate) {
		t.Fatalf("the tenant's missing right is taken for the controller's: %v", err)
	}

	w.set("a", "2")
	o.sees("2 2 Forbidden")
	bob.Grant(t, w.namespace, testenv.Rule(w.Resource()))
	o.sees("2 2 2")
	grant.Revoke(t)
	o.sees("2 Forbidden 2")
	w.set("a", "3")
	o.sees("3 Forbidden 3")
	check(t, equal("discoveries made as a tenant", len(r.proxy.Requests(proxy.Discovery)), len(r.proxy.Requests(proxy.Discovery, proxy.As("")))))
}

func TestTheRulesReviewIsMadeAsTheTenant(t *testing.T) {
	t.Parallel()
	w, tenant, r := newWidgets(t), env.Identity(t), newRig(t, env.Config())
	rule := testenv.Rule(w.Resource())
	rule.ResourceNames = []string{nth(0)}
	tenant.Grant(t, w.namespace, rule)
	w.set(nth(0), "1")
	var observers []*observer
	for i := range 30 {
		observers = append(observers, r.observe(w.namespace, as(tenant.User, get(w.ref(nth(i))))))
	}
	observers[0].sees("1")
	allFail(observers[1:], "Forbidden")
	r.requested(1, proxy.Resource("selfsubjectrulesreviews"), proxy.As(tenant.User))
	check(t, equal("requests made as the controller", len(r.proxy.Requests(proxy.As(""))), len(r.proxy.Requests(proxy.Discovery))))
}

func TestAMissingRightToImpersonateIsTheControllersAndSaysWhatToGrant(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	controller, _ := reader(w, "")
	tenant, _ := reader(w, w.namespace)
	r := newRig(t, controller.Config(), duck.WithAccessRecheck(time.Second))
	account := tenant.User[strings.LastIndex(tenant.User, ":")+1:]
	lacks := func(o *observer, what string) {
		t.Helper()
		if _, err := o.fails("Forbidden", fmt.Sprintf("grant impersonate on %s to %s", what, controller.User)).answer(); !errors.Is(err, duck.ErrCannotImpersonate) {
			t.Fatalf("%v is not ErrCannotImpersonate", err)
		}
	}
	o, what := r.observe(w.namespace, as(tenant.User, get(w.ref("a")))), fmt.Sprintf("serviceaccounts %q in namespace default", account)
	lacks(o, what)
	lacks(r.observe(w.namespace, as(tenant.User, getLive(w.ref("a")))), what)
	lacks(r.observe(w.namespace, as("Jane Doe", get(w.ref("a")))), `users "Jane Doe"`)

	grant := controller.GrantImpersonation(t, tenant)
	o.sees("1")
	lacks(r.observe(w.namespace, func(ctx context.Context) (string, error) {
		return get(w.ref("a"))(duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: tenant.User, Groups: []string{"system:masters"}}))
	}), what+` and groups "system:masters"`)
	grant.Revoke(t)
	lacks(o, what)
}

func TestAUserWithNoUsableNameIsRefusedWithNoRequest(t *testing.T) {
	t.Parallel()
	w, r := newWidgets(t), newRig(t, env.Config())
	w.set("a", "1")
	for _, user := range []string{"", " ", "\n", "jane ", "jane\r\nImpersonate-Group: system:masters", strings.Repeat("x", 1<<20)} {
		for _, inner := range []read{get(w.ref("a")), getLive(w.ref("a")), list(w.selector("")), track(w.ref("a"), w)} {
			_, err := r.observe(w.namespace, as(user, inner)).fails("Refused", "impersonate").answer()
			check(t, atMost("the length of the error", len(err.Error()), 300))
		}
	}
	check(t, equal("requests", len(r.proxy.Requests()), 0))
}

func TestAnIdleIdentityEndsAndStartsAgain(t *testing.T) {
	t.Parallel()
	w := newWidgets(t)
	w.set("a", "1")
	tenant, _ := reader(w, w.namespace)
	r := newRig(t, env.Config(), duck.WithIdleGrace(time.Millisecond))
	for range 2 {
		o := r.observe(w.namespace, as(tenant.User, get(w.ref("a")))).sees("1")
		check(t, equal("the connection", r.factory.Connections()[1], duck.ConnectionStatus{User: tenant.User, State: "Live", Watches: 1, Objects: 1}))
		o.forget()
		r.connections(0)
		serverWatches(t, w.CRD, 0)
	}
}
