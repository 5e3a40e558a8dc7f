package adoption_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	duckv1 "knative.dev/pkg/apis/duck/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/resolver"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// readsOfData returns each read that gives data, of the object "app" in a namespace.
func readsOfData(kind objects, namespace string) map[string]func(context.Context) (string, error) {
	one, all := kind.ref("app"), kind.ref("")
	one.Namespace, all.Namespace, all.Selector = namespace, namespace, &metav1.LabelSelector{}
	dest := duckv1.Destination{Ref: &duckv1.KReference{APIVersion: one.APIVersion, Kind: one.Kind, Namespace: namespace, Name: one.Name}}
	reads := map[string]func(context.Context) (string, error){
		"List":     func(ctx context.Context) (string, error) { return found(tracker.List[build](ctx, all)) },
		"ListLive": func(ctx context.Context) (string, error) { return found(tracker.ListLive[build](ctx, all)) },
	}
	if namespace == tracker.AllNamespaces {
		return reads
	}
	reads["Get"] = func(ctx context.Context) (string, error) { return given(tracker.Get[build](ctx, one)) }
	reads["Get of metadata"] = func(ctx context.Context) (string, error) {
		return given(tracker.Get[metav1.PartialObjectMetadata](ctx, one))
	}
	reads["GetLive"] = func(ctx context.Context) (string, error) { return given(tracker.GetLive[build](ctx, one)) }
	reads["Field"] = func(ctx context.Context) (string, error) { return given(tracker.Field(ctx, one, ".metadata.name")) }
	reads["Resolve"] = func(ctx context.Context) (string, error) { return given(resolver.Resolve(ctx, dest)) }
	reads["ResolveLive"] = func(ctx context.Context) (string, error) { return given(resolver.ResolveLive(ctx, dest)) }
	return reads
}

func given[T comparable](value T, err error) (string, error) {
	var none T
	return map[bool]string{true: "data"}[value != none], err
}

func found[T any](values []T, err error) (string, error) { return given(len(values), err) }

const addressed = `"status": {"address": {"url": "http://app"}}`

func TestReadsOfDataStayInTheObserversNamespaceUnlessTheyAreAllowedMore(t *testing.T) {
	conform(t, func(_ *testing.T, w *world) {
		builds, regions := w.builds(), w.declare(testenv.CRD{Kind: "Region", ClusterScoped: true})
		w.install(regions.crd)
		for _, kind := range []objects{builds, builds.in(w.away), regions} {
			kind.create("app", addressed)
		}
		allowAll := tracker.WithPolicy(func(tracker.Request) error { return nil })
		for _, read := range readsOfData(builds, w.home) {
			w.observer(read).reads("data")
		}
		for _, namespace := range []string{w.away, tracker.AllNamespaces} {
			for _, read := range readsOfData(builds, namespace) {
				refused := w.observer(read).reads("Refused")
				for _, text := range []string{w.home + "/observer", "WithNamespaces", "ReferenceGrant", "WithImpersonation", "WithCluster"} {
					refused.says(text)
				}
				w.observer(read, allowAll, tracker.WithNamespaces("third")).reads("Refused")
				w.observer(read, tracker.WithNamespaces(namespace), tracker.WithOwnNamespaceOnly()).reads("Refused")
				w.observer(read, tracker.WithNamespaces(namespace), tracker.WithNamespaces("third")).reads("data")
				w.observer(read, tracker.WithNamespaces(tracker.AllNamespaces)).reads("data")

				clusterScoped := w.observer(read)
				clusterScoped.key.Namespace = ""
				clusterScoped.reads("data")
			}
			for _, read := range readsOfData(regions, namespace) {
				w.observer(read).reads("data")
			}
		}
		for _, read := range readsOfData(builds, tracker.AllNamespaces) {
			w.observer(read, tracker.WithNamespaces(w.away)).reads("Refused").says("all namespaces")
		}
	})
}

func TestAConfinedReadAsksNothingAndOtherRightsOrInterfacesAreNotConfined(t *testing.T) {
	t.Parallel()
	through, tenant, home, away := env.Proxy(t), env.Identity(t), env.Namespace(t), env.Namespace(t)
	w := &world{t: t, ctx: withFactory(t, through.Config(env.Config())), home: home, patience: testenv.Timeout}
	builds := newKind(t, "Build", away)
	builds.create("app", addressed)
	tenant.Grant(t, away, testenv.Rule(builds.crd.Resource()))
	for _, read := range readsOfData(builds, away) {
		w.observer(read).reads("Refused").says("namespace " + away)
	}
	if made := through.Requests(proxy.Resource(builds.crd.GVR().Resource)); len(made) > 0 {
		t.Errorf("refused reads made the requests %v", made)
	}

	var asked []tracker.Request
	noting := tracker.WithPolicy(func(r tracker.Request) error {
		asked = append(asked, r)
		return nil
	})
	for _, read := range readsOfData(builds, away) {
		asked = nil
		w.observer(func(ctx context.Context) (string, error) { return read(actingAs(ctx, tenant.User)) }, noting).reads("data")
		w.observer(func(ctx context.Context) (string, error) { return read(duck.WithCluster(ctx, "edge", tenant.Config())) }, noting).reads("data")
		if first, last := asked[0], asked[len(asked)-1]; first.User != tenant.User || first.Cluster != "" || last.User != "" || last.Cluster != "edge" {
			t.Errorf("the policy was asked %+v and %+v", first, last)
		}
	}

	ref := builds.ref("app")
	ref.Namespace = away
	o := w.observer(func(ctx context.Context) (string, error) { return "tracked", tracker.Track(ctx, ref) }).reads("tracked")
	must(t, o.tracker.TrackReference(ref, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "leasing"}}))
	for _, key := range []types.NamespacedName{o.key, {Namespace: home, Name: "leasing"}} {
		becomes(t, "the reference of "+key.Name, "Live", func() string {
			explanation, _ := o.tracker.Explain(key)
			return explanation.References[0].State
		})
	}
}

func TestTheManagersClientIsNeitherConfinedNorCountedAsAReference(t *testing.T) {
	t.Parallel()
	home, away := env.Namespace(t), env.Namespace(t)
	putSecret(t, away, "wanted", "1", nil)
	o := newManaged(t, env.Config(), confinedTo())
	c := o.started()
	o.inPass(home, func(ctx context.Context) {
		readWithClient := func() {
			for object, list := range secretForms() {
				must(t, c.Get(ctx, client.ObjectKey{Namespace: away, Name: "wanted"}, object))
				must(t, c.List(ctx, list, client.HasLabels{env.Name("label")}))
			}
		}
		readWithClient()
		var errs []error
		for i := range 2 {
			errs = append(errs, tracker.Track(ctx, tracker.Reference{APIVersion: "v1", Kind: "Secret", Name: strconv.Itoa(i)}))
		}
		if errs[0] != nil || !errors.Is(errs[1], duck.ErrRefused) {
			t.Errorf("with a limit of one, two references gave %v", errs)
		}
		readWithClient()
	}, tracker.WithReferenceLimit(1), tracker.WithNamespaces("third"))
}

func TestAPolicyIsToldTheUserAndTheClusterOfTheClientsReads(t *testing.T) {
	t.Parallel()
	home := env.Namespace(t)
	o := newManaged(t, env.Config(), confinedTo())
	c := o.started()
	var asked []string
	o.inPass(home, func(ctx context.Context) {
		edge := duck.WithCluster(ctx, "edge", env.Config())
		for _, ctx := range []context.Context{ctx, actingAs(ctx, "tenant"), edge, actingAs(edge, "tenant")} {
			if err := c.Get(ctx, client.ObjectKey{Namespace: home, Name: "wanted"}, &corev1.Secret{}); !errors.Is(err, duck.ErrRefused) {
				t.Errorf("got %v", err)
			}
		}
	}, tracker.WithPolicy(func(r tracker.Request) error {
		asked = append(asked, fmt.Sprint(r.User, "@", r.Cluster))
		return errors.New("no")
	}))
	if want := []string{"@", "tenant@", "@edge", "tenant@edge"}; !slices.Equal(asked, want) {
		t.Errorf("the policy was asked for %q, want %q", asked, want)
	}
}
