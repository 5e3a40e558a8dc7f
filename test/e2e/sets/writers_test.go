package sets_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/pkg/apply"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestAnotherObjectOfTheNameIsLeftAloneUntilItGoes(t *testing.T) {
	r := newRig(t, configMapsNamed("taken", "free"))
	r.create(r.in(configMaps), manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: taken}, data: {theirs: x}}"))
	r.reaches("NotOwned")
	expect(t, "whether it is ErrNotOwned", errors.Is(r.err, apply.ErrNotOwned), true)
	expect(t, "actions", r.actions(), []string{"Failed taken", "Created free"})
	expect(t, "its data", r.field(r.in(configMaps), "taken", "data"), "map[theirs:x]")
	r.writes()
	r.reaches("NotOwned")
	expect(t, "the writes of another pass", r.writes(), nil)

	must(t, r.in(configMaps).Delete(t.Context(), "taken", metav1.DeleteOptions{}))
	r.does(apply.Created, "taken")
}

func TestTheChildrenOfCreateOrUpdateAreAdoptedWithNoRolloutAndLoseWhatIsDroppedLater(t *testing.T) {
	declare := func() []apply.Object {
		return children(deployment("shop:1"), service("web"), claim("data"))
	}
	r := newRig(t, declare)
	earlier, err := client.New(env.Config(), client.Options{FieldOwner: "manager"})
	must(t, err)
	for _, child := range declare() {
		child.SetNamespace(r.namespace)
		child.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(r.parent(), shops.GVK())})
		must(t, earlier.Create(t.Context(), child))
	}
	r.patch(r.in(deployments), "web", "{spec: {template: {metadata: {annotations: {restartedAt: now}}}}}")
	specs := func() []string {
		return []string{r.field(r.in(deployments), "web", "spec"), r.field(r.in(services), "web", "spec"), r.field(r.in(claims), "data", "spec")}
	}
	before := specs()

	r.reaches("NotReady")
	expect(t, "actions", r.actions(), []string{"Adopted web", "Adopted web", "Adopted data"})
	expect(t, "the specs", specs(), before)
	expect(t, "the claim's owners", r.get(r.in(claims), "data").GetOwnerReferences(), nil)
	r.rests()

	r.declare = func() []apply.Object {
		web := deployment("shop:1")
		web.Spec.Template.Spec.Containers[0].Env = nil
		return children(web)
	}
	r.reaches("")
	template := r.field(r.in(deployments), "web", "spec", "template")
	expect(t, "whether the variables, and the other's annotation, are there", []bool{strings.Contains(template, "POD"), strings.Contains(template, "restartedAt")}, []bool{false, true})
}

func TestASetSurvivesARestoreFromBackup(t *testing.T) {
	role := env.Name("role")
	r := newRig(t, func() []apply.Object {
		return children(configMap("a", "x", "1", "y", "2"), configMap("b"), clusterRole(role))
	})
	r.options = []apply.Option{apply.Anywhere()}
	r.reaches("")
	restore := func(in dynamic.ResourceInterface, name string) func() {
		saved := r.get(in, name)
		r.patch(in, name, "{metadata: {finalizers: null, ownerReferences: null}}")
		must(t, in.Delete(t.Context(), name, metav1.DeleteOptions{}))
		saved.SetUID("")
		saved.SetResourceVersion("")
		saved.SetManagedFields(nil)
		saved.SetOwnerReferences(nil)
		return func() { r.create(in, saved) }
	}
	for _, create := range []func(){restore(r.in(configMaps), "a"), restore(r.in(configMaps), "b"), restore(r.parents(), r.key.Name)} {
		create()
	}
	r.restart()
	r.declare = func() []apply.Object { return children(configMap("a", "x", "1"), clusterRole(role)) }
	r.reaches("")
	expect(t, "ConfigMaps", r.names(r.in(configMaps)), []string{"a"})
	expect(t, "the data", r.field(r.in(configMaps), "a", "data"), "map[x:1]")
	expect(t, "the owner", metav1.GetControllerOf(r.get(r.in(configMaps), "a")).UID, r.parent().GetUID())
	r.rests()
}

func TestUndeclaredFieldsAreLeftAloneAndWakeNobody(t *testing.T) {
	r := newRig(t, func() []apply.Object { return children(service("web"), configMap("a", "x", "1")) })
	r.reaches("")
	r.rests()
	r.patch(r.in(services), "web", "{metadata: {labels: {team: a}}, spec: {publishNotReadyAddresses: true, ports: [{port: 80, targetPort: 8080}]}}")
	r.patch(r.in(configMaps), "a", "{data: {theirs: kept}}")
	r.patch(r.in(configMaps), "a", "{data: {x: drifted}}")
	r.awaitWake()
	r.pass()
	expect(t, "the actions of the first pass that is woken", r.actions(), []string{"Unchanged web", "Repaired a"})
	expect(t, "the data", r.field(r.in(configMaps), "a", "data"), "map[theirs:kept x:1]")
	r.rests()
}

func TestAFieldThatIsSetOnlyAtCreationIsNeitherRepairedNorReset(t *testing.T) {
	image, password := "shop:1", "first"
	r := newRig(t, func() []apply.Object {
		web := deployment(image)
		web.Spec.Replicas, web.Spec.Paused = new(int32(3)), true
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"db.password": password, "image": image}}
		return children(apply.OnlyAtCreation(web, ".spec.replicas"), apply.OnlyAtCreation(secret, `stringData["db.password"]`))
	})
	state := func() []string {
		return []string{r.field(r.in(deployments), "web", "spec", "replicas"), r.field(r.in(secrets), "s", "data", "db.password")}
	}
	r.reaches("NotReady")
	password = "second"
	r.rests()

	image = "shop:2"
	r.reaches("NotReady")
	expect(t, "the fields after a change to others", state(), []string{"3", "Zmlyc3Q="})

	r.patch(r.in(deployments), "web", "{spec: {replicas: 7}}", "scale")
	r.restart()
	r.writes()
	r.reaches("NotReady")
	expect(t, "writes after scaling", r.writes(), nil)
	image = "shop:3"
	r.reaches("NotReady")
	expect(t, "the fields after another change", state(), []string{"7", "Zmlyc3Q="})
}

func TestAFightIsSlowedDownNamesTheOtherManagerAndLosesNoWake(t *testing.T) {
	r := newRig(t, configMapsNamed("a"))
	r.reaches("")
	repairs := 0
	for ; tracker.Reason(r.err) != "Contested"; repairs++ {
		if repairs > 10 {
			t.Fatal("the repairs are never slowed down")
		}
		r.patch(r.in(configMaps), "a", "{data: {key: theirs}}")
		r.awaitWake()
		r.until(func(reason string) bool { return reason == "Contested" || r.children[0].Action == apply.Repaired })
	}
	r.says(`"rival"`, ".data.key")
	expect(t, "whether some were repaired at once", repairs > 3, true)
	expect(t, "the data meanwhile", r.field(r.in(configMaps), "a", "data", "key"), "theirs")
	expect(t, "whether there is an event", slices.ContainsFunc(r.takeEvents(), func(e string) bool { return strings.HasPrefix(e, "Warning Contested") }), true)

	r.wakesTo("")
	expect(t, "the data in the end", r.field(r.in(configMaps), "a", "data", "key"), "value")
}
