package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

var sitesNeedGrants = tracker.WithReferenceGrants(schema.GroupKind{Group: "example.com", Kind: "Site"})

func grantSpec(fromKind, fromNamespace, to string) string {
	return fmt.Sprintf(`"spec": {"from": [{"group": "", "kind": "Pod", "namespace": "x"}, {"group": "example.com", "kind": %q, "namespace": %q}],
		"to": [{"group": "", "kind": "Service"}, {%s}]}`, fromKind, fromNamespace, to)
}

// The kind has one name, so everything that needs it is in this test.
func TestAReferenceIntoAnotherNamespaceNeedsAGrant(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", image("home"))
		builds.in(w.away).create("app", image("1"))
		away := func(name string) tracker.Reference {
			ref := builds.ref(name)
			if ref.Namespace = w.away; name == "" {
				ref.Selector = &metav1.LabelSelector{}
			}
			return ref
		}
		w.observer(imageAt(builds.ref("app"), tracker.Get[build]), sitesNeedGrants).reads("home")
		w.observer(imageAt(away("app"), tracker.Get[build]), sitesNeedGrants, tracker.WithNamespaces(w.away)).reads("1")

		for _, version := range []string{"v1beta1", "v1"} {
			grants := objects{w.t, w.client, testenv.CRD{Group: "gateway.networking.k8s.io", Kind: "ReferenceGrant", Versions: []string{version}}, w.away}
			o := w.observer(imageAt(away("app"), tracker.Get[build]), sitesNeedGrants)
			o.refusedFor("the cluster serves no such kind")
			w.install(grants.crd)
			o.refusedFor("no ReferenceGrant in namespace " + w.away + " allows a Site.example.com in namespace " + w.home)
			followsGrants(o, builds, grants, away)
			if version == "v1" {
				w.revoke(grants.crd)
				o.refusedFor("those cannot be read")
			}
			w.remove(grants.crd)
		}
	})
}

// refusedFor makes a pass, and one for each wake, until the read is refused with a text.
func (o *observer) refusedFor(text string) {
	o.t.Helper()
	for got := o.pass(); got != "Refused" || !strings.Contains(o.err.Error(), text); got = o.pass() {
		o.awaitWake(got, text)
	}
}

func followsGrants(o *observer, builds, grants objects, away func(name string) tracker.Reference) {
	w := o.world
	toBuilds := fmt.Sprintf(`"group": %q, "kind": "Build"`, builds.crd.Group)
	live := w.observer(imageAt(away("app"), tracker.GetLive[build]), sitesNeedGrants).reads("Refused")
	absent := w.observer(imageAt(away("absent"), tracker.Get[build]), sitesNeedGrants).reads("Refused")
	if got, want := strings.Replace(absent.err.Error(), `"absent"`, `"app"`, 1), o.err.Error(); got != want {
		w.t.Errorf("the refusal of a missing object is %q, and that of another %q", got, want)
	}
	lister := func(ref tracker.Reference) *observer {
		return w.observer(func(ctx context.Context) (string, error) {
			all, err := tracker.List[build](ctx, ref)
			return strings.Repeat("*", len(all)), err
		}, sitesNeedGrants)
	}

	grants.in(w.home).create("wrong-side", grantSpec("Site", w.home, toBuilds))
	grants.create("other-kind", grantSpec("Route", w.home, toBuilds))
	grants.create("other-namespace", grantSpec("Site", w.away, toBuilds))
	grants.create("other-group", grantSpec("Site", w.home, `"group": "", "kind": "Build"`))
	grants.create("malformed", `"spec": {"from": "everybody"}`)
	grants.create("grant", grantSpec("Site", w.home, toBuilds+`, "name": "absent"`))
	absent.wakesTo("NotFound")
	o.reads("Refused")

	grants.patch("grant", grantSpec("Site", w.home, toBuilds+`, "name": "app"`))
	o.wakesTo("1")
	live.reads("1")
	all := lister(away("")).reads("Refused")
	grants.patch("grant", grantSpec("Site", w.home, toBuilds))
	all.wakesTo("*")
	everywhere := away("")
	everywhere.Namespace = tracker.AllNamespaces
	lister(everywhere).reads("Refused")

	o.reads("1")
	grants.delete("grant")
	o.wakesTo("Refused")
	live.reads("Refused")
	if explanation, _ := o.tracker.Explain(o.key); len(explanation.References) != 1 {
		w.t.Errorf("the observer still depends on %+v", explanation.References)
	}
}

func TestTheManagersClientNeedsAGrantWhereTheTrackerDoes(t *testing.T) {
	t.Parallel()
	home, away := env.Namespace(t), env.Namespace(t)
	putSecret(t, away, "wanted", "1", nil)
	o := newManaged(t, env.Config(), confinedTo())
	c := o.started()
	o.inPass(home, func(ctx context.Context) {
		for object, list := range secretForms() {
			if err := c.Get(ctx, client.ObjectKey{Namespace: away, Name: "wanted"}, object); !errors.Is(err, duck.ErrRefused) {
				t.Errorf("a %T gave %v", object, err)
			}
			for _, selector := range []labels.Selector{labels.Everything(), labels.Nothing()} {
				err := c.List(ctx, list, &client.ListOptions{Namespace: away, LabelSelector: selector})
				if meta.LenList(list) > 0 || err != nil && !errors.Is(err, duck.ErrRefused) {
					t.Errorf("a %T gave %d objects and %v", list, meta.LenList(list), err)
				}
			}
		}
		must(t, c.List(ctx, &corev1.NamespaceList{}))
	}, sitesNeedGrants)
}

// runnableContext returns the context that a manager that has started gives its runnables.
func (o *operator) runnableContext() context.Context {
	given := make(chan context.Context, 1)
	must(o.t, o.Add(manager.RunnableFunc(func(ctx context.Context) error {
		given <- ctx
		return nil
	})))
	return <-given
}
