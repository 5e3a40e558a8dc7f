package debug

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"knative.dev/pkg/injection/clients/dynamicclient"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

const ofWeb = "?observer=shop/web"

func newRigWithParent(t *testing.T) *rig {
	r := newRig(t, "foo")
	r.createConfigMap("web", nil)
	return r
}

// sync makes a pass as a user, whatever comes of it.
func (r *rig) sync(user string, children ...apply.Object) {
	_ = r.tracker.Observe(r.ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error {
		ctx = duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: user})
		parent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
		return apply.NewSet(ctx, "example.com/shop", parent).Sync(ctx, children...)
	})
}

func secret(name string) apply.Object {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": "hunter2"}}
}

func (r *rig) showsChildren(query string, want ...string) {
	r.t.Helper()
	var got []string
	for _, c := range decode[explanation](r, ofWeb+"&format=json"+query).Children.Items {
		got = append(got, fmt.Sprint(c.State, " ", c.Action, " ", c.Name))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("%q shows %q, want %q", query, got, want)
	}
}

func TestASetShowsItsFailedAndUnreadyChildrenFirstAndNoContents(t *testing.T) {
	r := newRigWithParent(t)
	r.read("web", ref("ConfigMap", "web"))
	if body := r.get(ofWeb).Body.String(); strings.Contains(body, "Sets") {
		t.Errorf("there is no set yet:\n%s", body)
	}
	r.cluster.As("tenant").Revoke(corev1.SchemeGroupVersion.WithKind("Service").GroupKind(), "shop")
	r.sync("tenant", secret("login"), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "app"}}, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "front"}})

	r.showsChildren("", "Failed Failed front", "NotReady Created app", "Ready Created login")
	r.showsChildren("&q=deploy", "NotReady Created app")
	if got, want := decode[explanation](r, ofWeb+"&format=json&q=deploy").Sets, []set{{Name: "example.com/shop", User: "tenant", Children: 3, Ready: 1}}; !slices.Equal(got, want) {
		t.Errorf("the sets are %+v, want %+v", got, want)
	}
	page := r.get(ofWeb).Body.String()
	later := page
	for _, part := range []string{"1 of 3 ready", "as tenant", `bad">Failed`, "shop/front", "grant get, list and watch", `warn">NotReady`, "shop/app", `good">Ready`, "shop/login", "References", "apply.child"} {
		var found bool
		if _, later, found = strings.Cut(later, part); !found {
			t.Fatalf("the page lacks %q, or has it too early:\n%s", part, page)
		}
	}
	if both := page + r.get(ofWeb+"&format=json").Body.String(); strings.Contains(both, "hunter2") || strings.Contains(both, "aHVudGVyMg") {
		t.Errorf("a Secret's value is shown:\n%s", both)
	}

	r.sync("tenant")
	r.showsChildren("", "Removed Pruned login", "Removed Pruned app")
}

func TestTheWakeOfASetsTimerNamesTheSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigWithParent(t)
		secrets := dynamicclient.Get(r.ctx).Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace("shop")
		// Repairs are slowed down once somebody keeps deleting the child.
		for r.sync("tenant", secret("login")); secrets.Delete(r.ctx, "login", metav1.DeleteOptions{}) == nil; {
			r.sync("tenant", secret("login"))
		}
		r.showsChildren("", "NotReady Postponed login")
		time.Sleep(time.Minute)

		if wake := decode[explanation](r, ofWeb+"&format=json").Wakes[0]; wake.Change != "Retry" || wake.Reference.Kind != "set" || wake.Reference.Name != "example.com/shop" {
			t.Errorf("the latest wake is %+v", wake)
		}
		if page := r.get(ofWeb).Body.String(); !strings.Contains(page, "its timer") || strings.Contains(page, "in the cluster") {
			t.Errorf("the page takes the timer for a watch:\n%s", page)
		}
	})
}

func TestASetsTextStaysText(t *testing.T) {
	const hostile = "\"'><script>alert(1)<img src=x onerror=y>\u202e"
	r := newRigWithParent(t)
	r.createConfigMap(hostile, nil) // so that the name is in a message too
	r.sync(hostile, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: hostile}})
	r.showsChildren("", "Failed Failed "+hostile)
	if found := r.elements(ofWeb); len(found["script"])+len(found["img"]) > 0 || strings.ContainsRune(r.get(ofWeb).Body.String(), '\u202e') {
		t.Errorf("a name is not text:\n%s", r.get(ofWeb).Body)
	}
}

func TestManyChildrenArePagedAndClipped(t *testing.T) {
	long := strings.Repeat("x", 1<<16)
	found := tracker.SetStatus{Name: "big", Cluster: long, User: long}
	for i := range 250 {
		found.Children = append(found.Children, source.ChildStatus{Name: fmt.Sprint(i), Ready: true})
	}
	found.Children = append(found.Children, source.ChildStatus{APIVersion: long, Kind: long, Namespace: long, Name: long, Message: long, Action: source.Failed})

	var all []child
	for next := "?"; next != ""; {
		raw, _, _ := strings.Cut(next[1:], "#")
		q, err := parseQuery(raw)
		if err != nil {
			t.Fatal(err)
		}
		e := newExplanation(q, observerName{}, tracker.Explanation{Sets: []tracker.SetStatus{found}})
		if text, _ := json.Marshal(e); len(text) > 32<<10 || len(e.Children.Items) > pageSize || len(all) > len(found.Children) {
			t.Fatalf("after %d children, %q has %d in %d bytes", len(all), next, len(e.Children.Items), len(text))
		}
		all, next = append(all, e.Children.Items...), e.Children.Next
	}
	if len(all) != 251 || all[0].State != childFailed || all[250].Name != "249" {
		t.Errorf("the pages hold %d children, and the first is %s", len(all), all[0].State)
	}
}
