package sets_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestNamespacesAndDefinitionsComeFirstAndGoLast(t *testing.T) {
	t.Parallel()
	crd, space := testenv.CRD{Group: env.Group(), Kind: "Gadget"}, env.Name("space")
	in := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: space, Name: name} }
	r := newRigOf(t, chains, func() []apply.Object {
		return children(
			manifest(t, "{apiVersion: %s, kind: Gadget, metadata: {namespace: %s, name: g}}", crd.APIVersion(), space),
			&rbacv1.RoleBinding{ObjectMeta: in("b"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "r"}}, &rbacv1.Role{ObjectMeta: in("r")},
			apply.Delete(crd.Definition()), apply.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: space}}),
		)
	})
	order := func(verb string) (resources []string) {
		for _, request := range r.proxy.Requests(isWrite) {
			if request.Verb == verb && request.Resource != "chains" {
				expect(t, "whether "+request.String()+" has succeeded", request.Status < 300, true)
				resources = append(resources, strings.NewReplacer("namespaces", "first", "customresourcedefinitions", "first").Replace(request.Resource))
			}
		}
		return resources
	}
	r.until(func(reason string) bool {
		expect(t, "whether "+reason+" is a failure", slices.Contains([]string{"", "NotReady", "Pending"}, reason), true)
		return reason == ""
	})
	created := order("patch")
	expect(t, "what is created first", created[:3], []string{"first", "first", "roles"})
	expect(t, "what is created in all", len(created), 5)
	r.rests()

	gadgets := env.Dynamic.Resource(crd.GVR()).Namespace(space)
	r.patch(gadgets, "g", "{metadata: {finalizers: [example.com/slow]}}")
	r.declare = configMapsNamed()
	r.reaches("")
	expect(t, "what is deleted while an instance lingers", order("delete"), []string{"gadgets"})
	r.patch(gadgets, "g", "{metadata: {finalizers: null}}")
	r.does(apply.Pruned, space)
	expect(t, "what is deleted", order("delete"), []string{"gadgets", "rolebindings", "roles", "first", "first"})
}

func TestANamespaceIsNotPrunedFromUnderADeclaredChild(t *testing.T) {
	t.Parallel()
	space := env.Name("space")
	inside := func() apply.Object {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: space, Name: "inside"}}
	}
	r := newRigOf(t, chains, func() []apply.Object {
		return children(inside(), apply.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: space}}))
	})
	r.reaches("")
	r.declare = func() []apply.Object { return children(inside()) }
	r.reaches("")
	expect(t, "actions", r.actions(), []string{"Unchanged inside", "Postponed " + space})
	expect(t, "the namespace", r.field(env.Dynamic.Resource(namespaces), space, "status", "phase"), "Active")
}

func TestReadinessWakesTheParentAndProgressDoesNot(t *testing.T) {
	for name, c := range map[string]struct {
		options         []apply.Option
		progress, ready string
	}{
		"the Ready condition": {
			progress: `{status: {conditions: [{type: Ready, status: "False", reason: Halfway}]}}`,
			ready:    `{status: {conditions: [{type: Ready, status: "True"}]}}`,
		},
		"the generation of the status": {
			progress: `{status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}}`,
			ready:    `{status: {observedGeneration: 2}}`,
		},
		"the generation of the condition": {
			progress: `{status: {conditions: [{type: Ready, status: "True", observedGeneration: 1}]}}`,
			ready:    `{status: {conditions: [{type: Ready, status: "True", observedGeneration: 2}]}}`,
		},
		"a rule": {
			options: []apply.Option{apply.ReadyWhen(schema.GroupKind{Group: databases.Group, Kind: "Database"}, func(o *struct {
				Status struct {
					Phase string `json:"phase"`
				} `json:"status"`
			}) bool {
				return o.Status.Phase == "Running"
			})},
			progress: `{status: {phase: Starting, conditions: [{type: Ready, status: "True"}]}}`,
			ready:    `{status: {phase: Running}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			size := 1
			r := newRig(t, func() []apply.Object {
				return children(manifest(t, "{apiVersion: %s, kind: Database, metadata: {name: db}, spec: {size: %d}}", databases.APIVersion(), size))
			})
			r.options = c.options
			db := r.in(databases.GVR())
			r.until(func(reason string) bool { return reason != "Pending" })
			size = 2
			r.patch(db, "db", `{status: {conditions: [{type: Ready, status: "False", reason: Starting}]}}`, "status")
			r.restart()
			r.reaches("NotReady")
			r.says(`Database "` + r.namespace + `/db"`)
			r.pass()

			r.patch(db, "db", c.progress, "status")
			r.patch(db, "db", c.ready, "status")
			r.awaitWake()
			expect(t, "the outcome of the first pass that is woken", r.pass(), "")
			found, _ := r.tracker.Explain(r.key)
			updates := slices.DeleteFunc(found.Wakes, func(c tracker.Cause) bool { return c.Change != "Updated" || c.Name != "db" })
			expect(t, "wakes for the child", len(updates), 1)
		})
	}
}

func TestAFailedJobSaysSo(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(job("shop:1")) })
	r.reaches("NotReady")
	r.patch(r.in(jobs), "once", `{status: {startTime: "2030-01-01T00:00:00Z", failed: 1, conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True"}]}}`, "status")
	r.wakesTo("NotReady")
	r.says("Job Failed")
}
