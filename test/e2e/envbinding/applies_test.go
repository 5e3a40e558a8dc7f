package envbinding_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// manifest returns that of a workload, as JSON. Its pod's other metadata and its containers are given as YAML.
func (s *shop) manifest(kind testenv.CRD, name, metadata, containers string) []byte {
	s.t.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, `{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {tier: front}},
		spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}, %s}, spec: {containers: [%s]}}}}`,
		kind.APIVersion(), kind.Kind, name, metadata, containers))
	check(s.t, err)
	return text
}

func (s *shop) create(kind testenv.CRD, manifest []byte) *unstructured.Unstructured {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	check(s.t, object.UnmarshalJSON(manifest))
	object, err := env.Dynamic.Resource(kind.GVR()).Namespace(s.namespace).Create(s.ctx, object, metav1.CreateOptions{})
	check(s.t, err)
	return object
}

func (s *shop) get(kind testenv.CRD, name string) *unstructured.Unstructured {
	s.t.Helper()
	object, err := env.Dynamic.Resource(kind.GVR()).Namespace(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	check(s.t, err)
	return object
}

func (s *shop) patch(kind testenv.CRD, name string, how types.PatchType, body []byte) {
	s.t.Helper()
	_, err := env.Dynamic.Resource(kind.GVR()).Namespace(s.namespace).Patch(s.ctx, name, how, body, metav1.PatchOptions{FieldManager: "kubectl"})
	check(s.t, err)
}

// clientSideApply sends the patch that kubectl apply makes of the last manifest and the next.
func (s *shop) clientSideApply(kind testenv.CRD, name string, last, next []byte) {
	s.t.Helper()
	live, err := s.get(kind, name).MarshalJSON()
	check(s.t, err)
	if kind.Group != "apps" {
		body, err := jsonmergepatch.CreateThreeWayJSONMergePatch(last, next, next)
		check(s.t, err)
		s.patch(kind, name, types.MergePatchType, body) // it is as if the containers had not drifted
		return
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(appsv1.Deployment{})
	check(s.t, err)
	body, err := strategicpatch.CreateThreeWayMergePatch(last, next, live, schema, true)
	check(s.t, err)
	s.patch(kind, name, types.StrategicMergePatchType, body)
}

func (s *shop) waitEnvOf(kind testenv.CRD, name string, want vars) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error { return s.checkEnv(kind.GVR(), name, want) })
}

func (s *shop) nameSecret(name string) {
	s.t.Helper()
	s.put(databases, "orders", "status: {binding: {name: "+name+"}}")
}

const ownPassword = "{name: app, image: app, env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: first, key: password}}}]}"

func TestAPasswordIsFollowedAndUnboundWhateverOtherWritersClear(t *testing.T) {
	const annotated = "annotations: {note: x}"
	apps, _ := workloadKind(t)
	writers := map[string]func(s *shop, kind testenv.CRD){
		"an apply that drops the last annotation": func(s *shop, kind testenv.CRD) {
			s.clientSideApply(kind, "web", s.manifest(kind, "web", annotated, plainApp), s.manifest(kind, "web", "", plainApp))
		},
		"a patch that clears the field managers too": func(s *shop, kind testenv.CRD) {
			s.merge(kind.GVR(), "web", "{metadata: {annotations: null, managedFields: [{}]}, spec: {template: {metadata: {annotations: null}}}}")
		},
	}
	type trial struct {
		*shop
		name  string
		kind  testenv.CRD
		clear func()
	}
	var trials []trial
	run := func() replica { return start(t, env.Proxy(t), "--disable-ha", "--allow-secret-keys") }
	each := func(step func(trial)) {
		for _, s := range trials {
			t.Logf("%s, with %s", s.kind.Kind, s.name)
			step(s)
		}
	}
	for name, write := range writers {
		for _, kind := range []testenv.CRD{deployments, apps} {
			s := newShop(t)
			trials = append(trials, trial{s, name, kind, func() { write(s, kind) }})
			for _, secret := range []string{"first", "second", "third"} {
				s.putSecret(secret, secret)
			}
			s.nameSecret("first")
			s.create(kind, s.manifest(kind, "web", annotated, plainApp))
			s.create(kind, s.manifest(kind, "own", "", ownPassword)) // the user's entry only looks like the binding's
			s.bindWith("web", fmt.Sprintf("subject: {apiVersion: %s, kind: %s, name: '', selector: {}}, inject: Env, %s", kind.APIVersion(), kind.Kind, password))
		}
	}

	controller := run()
	each(func(s trial) {
		s.waitEnvOf(s.kind, "web", vars{"PASSWORD": "first"})
		s.clear()
		s.nameSecret("second")
		s.waitEnvOf(s.kind, "web", vars{"PASSWORD": "second"})
	})

	controller.Kill()
	each(func(s trial) { s.clear(); s.nameSecret("third") })
	controller = run()
	each(func(s trial) { s.waitEnvOf(s.kind, "web", vars{"PASSWORD": "third"}) })

	controller.Kill()
	each(func(s trial) { s.clear(); s.delete(bindingResource, "web") })
	run()
	each(func(s trial) {
		s.waitGone(bindingResource, "web")
		check(t, errors.Join(s.checkEnv(s.kind.GVR(), "web", nil), s.checkEnv(s.kind.GVR(), "own", vars{"PASSWORD": "first"})))
		if generation := s.get(s.kind, "own").GetGeneration(); generation != 1 {
			t.Errorf("the workload with its own password is at generation %d", generation)
		}
	})
}

func TestAPasswordThatNoStatusRecordsIsKnownByItsFieldManager(t *testing.T) {
	run := func() replica { return start(t, env.Proxy(t), "--disable-ha", "--allow-secret-keys") }
	controller, lost, vanished := run(), newShop(t), newShop(t)
	for _, s := range []*shop{lost, vanished} {
		s.withPassword().putSecret("first", "theirs")
		s.create(deployments, s.manifest(deployments, "own", "", ownPassword))
		s.bindWith("web", "subject: {name: '', selector: {}}, "+password)
		s.waitEnv("web", vars{"PASSWORD": "sesame-1"})
		s.waitReady("web", "")
	}

	controller.Kill()
	for _, s := range []*shop{lost, vanished} {
		s.merge(deploymentResource, "web", "spec: {template: {metadata: {annotations: null}}}")
	}
	_, err := lost.bindings.Patch(lost.ctx, "web", types.MergePatchType, []byte(`{"status":null}`), metav1.PatchOptions{}, "status")
	check(t, err)
	lost.putSecret("second", "sesame-2")
	lost.nameSecret("second")
	vanished.merge(bindingResource, "web", "metadata: {finalizers: null}")
	vanished.delete(bindingResource, "web")

	run()
	lost.waitEnv("web", vars{"PASSWORD": "sesame-2"})
	vanished.waitEnv("web", nil)
	for _, s := range []*shop{lost, vanished} {
		check(t, s.checkEnv(deploymentResource, "own", vars{"PASSWORD": "theirs"}))
	}
}

func theUsersVariablesExpandOursAfterEveryKindOfWrite(t *testing.T, s *shop) {
	const (
		mine       = "{name: MINE, value: '$(DB_URL)/$(KIND)'}"
		containers = "/spec/template/spec/containers"
	)
	asJSON := func(text string) []byte {
		body, err := yaml.YAMLToJSON([]byte(text))
		check(t, err)
		return body
	}
	withMine := func(name string) []byte {
		return s.manifest(deployments, name, "", "{name: app, image: app, env: ["+mine+"]}")
	}
	// ahead returns the container with the user's variable put before all others.
	ahead := func(name string) string {
		app := s.pod(deploymentResource, name).Containers[0]
		app.Env = slices.Insert(app.Env, 0, corev1.EnvVar{Name: "MINE", Value: "$(DB_URL)/$(KIND)"})
		text, err := yaml.Marshal(app)
		check(t, err)
		return string(asJSON(string(text)))
	}
	writers := map[string]func(name string){
		"client-side-apply": func(name string) {
			s.clientSideApply(deployments, name, s.manifest(deployments, name, "", plainApp), withMine(name))
		},
		"server-side-apply": func(name string) { s.patch(deployments, name, types.ApplyPatchType, withMine(name)) },
		"strategic-patch":   func(name string) { s.patch(deployments, name, types.StrategicMergePatchType, withMine(name)) },
		"json-patch": func(name string) {
			s.patch(deployments, name, types.JSONPatchType, asJSON("[{op: add, path: "+containers+"/0/env/1, value: "+mine+"}]"))
		},
		"merge-patch": func(name string) {
			s.merge(deploymentResource, name, "spec: {template: {spec: {containers: ["+ahead(name)+"]}}}")
		},
	}

	s.setEndpoint("one")
	for name := range writers {
		s.create(deployments, s.manifest(deployments, name, "", plainApp))
	}
	// Two bindings must not compete for the first place.
	s.bindWith("web", "subject: {name: '', selector: {}}, inject: Env")
	s.bindWith("kind", "subject: {name: '', selector: {}}, inject: Env, env: [{name: KIND, "+fromOrders+", fieldPath: .kind}]")
	for name, write := range writers {
		s.waitEnv(name, vars{"DB_URL": "one", "KIND": "Database"})
		write(name)
	}
	for name := range writers {
		s.waitEnv(name, vars{"DB_URL": "one", "KIND": "Database", "MINE": "one/Database"})
	}
	s.settle()
	for name := range writers {
		if generation := s.get(deployments, name).GetGeneration(); generation > 6 {
			t.Errorf("%s is at generation %d, want at most one move by each binding", name, generation)
		}
	}
}

func anOrderThatBreaksNothingWaitsForTheNextRoll(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bindWith("web", "inject: Env")
	s.waitBound("web", "one")
	s.patch(deployments, "web", types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/spec/template/spec/containers/0/env/0", "value": {"name": "MINE", "value": "$$(DB_URL) $(OTHER)"}}]`))
	s.settle()
	s.rollouts(2)

	s.setEndpoint("two")
	s.waitBound("web", "two")
	s.rollouts(3)
	if variables := s.pod(deploymentResource, "web").Containers[0].Env; variables[0].Name != "DB_URL" || variables[1].Value != "$$(DB_URL) $(OTHER)" {
		t.Errorf("the variables are %+v", variables)
	}
}

func theDefaultSurvivesAnApplyThatListsEnvFrom(t *testing.T, s *shop) {
	s.sync(deployments, appWith("a"))
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	s.waitBound("web", "one")

	s.sync(deployments, appWith("a"))
	s.rollouts(1)
	check(t, s.checkEnv(deploymentResource, "web", vars{"DB_URL": "one"}))
	s.settle()
	s.rollouts(1)
}

// A release whose default was EnvFrom left its workloads as naming that mode does.
func theDefaultLeavesEnvFromOnlyWithAHarmlessRoll(t *testing.T, s *shop) {
	_, err := s.configMaps.Create(s.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "override"}, Data: vars{"DB_URL": "theirs"}}, metav1.CreateOptions{})
	check(t, err)
	s.sync(deployments, appWith("a"))
	s.create(deployments, s.manifest(deployments, "overridden", "", plainApp))
	s.create(deployments, s.manifest(deployments, "extended", "", "{name: app, image: app, env: [{name: DB_URL, value: '$(DB_URL)?tls'}]}"))
	s.setEndpoint("one")
	s.bindWith("web", "subject: {name: '', selector: {}}, inject: EnvFrom")
	s.waitBound("web", "one")
	s.patch(deployments, "overridden", types.JSONPatchType,
		[]byte(`[{"op": "add", "path": "/spec/template/spec/containers/0/envFrom/-", "value": {"configMapRef": {"name": "override"}}}]`))

	s.merge(bindingResource, "web", "spec: {inject: null}")
	s.settle()
	s.rollouts(1)

	s.setEndpoint("two")
	s.waitBound("web", "two")
	s.sync(deployments, appWith("a"))
	s.rollouts(2)
	check(t, errors.Join(
		s.checkEnv(deploymentResource, "web", vars{"DB_URL": "two"}),
		s.checkEnv(deploymentResource, "overridden", vars{"DB_URL": "theirs"}),
		s.checkEnv(deploymentResource, "extended", vars{"DB_URL": "two?tls"})))
}
