package envbinding_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

const fromOrders = "from: {apiVersion: db.example.com/v1, kind: Database, name: orders}"

func defaultsAndOptionalsStandInForWhatIsMissing(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.bindWith("web", fmt.Sprintf(`env: [{name: REGION, %s, fieldPath: .status.region, default: eu-1}, {name: ZONE, %[1]s, fieldPath: .status.zone, optional: true},
		{name: EMPTY, %[1]s, fieldPath: .status.none, default: ""}]`, fromOrders))
	s.waitEnv("web", vars{"REGION": "eu-1", "EMPTY": ""})
	s.put(databases, "orders", "status: {zone: secret-zone}")
	s.waitEnv("web", vars{"REGION": "eu-1", "ZONE": "secret-zone", "EMPTY": ""})
	s.waitEvent("Rolled", "Rolled Deployment web: new values of ZONE")
	s.put(databases, "orders", "status: {region: us-2}")
	s.waitEnv("web", vars{"REGION": "us-2", "EMPTY": ""})
	s.waitEvent("Rolled", "new values of REGION, ZONE")

	// A missing right is not a missing object.
	s.merge(bindingResource, "web", "spec: {env: [{name: POD, from: {apiVersion: v1, kind: Pod, name: x}, fieldPath: .kind, default: x}]}")
	s.waitReady("web", "Forbidden")
}

func aCronJobsChosenContainersAreBound(t *testing.T, s *shop) {
	job := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "report"}, Spec: batchv1.CronJobSpec{Schedule: "@daily"}}
	job.Spec.JobTemplate.Spec.Template.Spec = corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, InitContainers: []corev1.Container{{Name: "init", Image: "init"}},
		Containers: []corev1.Container{{Name: "app", Image: "app"}, {Name: "side", Image: "side"}},
	}
	jobs := env.Kube.BatchV1().CronJobs(s.namespace)
	_, err := jobs.Create(s.ctx, job, metav1.CreateOptions{})
	check(t, err)
	expect := func(want string) {
		t.Helper()
		job, err := jobs.Get(s.ctx, "report", metav1.GetOptions{})
		check(t, err)
		pod := job.Spec.JobTemplate.Spec.Template.Spec
		if got := fmt.Sprint(len(pod.InitContainers[0].Env), len(pod.Containers[0].Env), len(pod.Containers[1].Env)); got != want {
			t.Fatalf("init, app and side have %s entries, want %s", got, want)
		}
	}
	s.setEndpoint("one")
	s.bindWith("report", "subject: {apiVersion: batch/v1, kind: CronJob, name: report}, containers: [app]")
	s.waitReady("report", "")
	expect("0 1 0")
	s.merge(bindingResource, "report", "spec: {containers: [init, side, sied]}")
	s.waitReady("report", "Misfit", `no container named "sied"`)
	expect("1 0 1")
	s.delete(bindingResource, "report")
	s.waitGone(bindingResource, "report")
	expect("0 0 0")
}

func aServicesURLHasThePortThatIsAskedFor(t *testing.T, s *shop) {
	installed.Apply(t, "opt-in/services.yaml")
	_, err := env.Kube.CoreV1().Services(s.namespace).Create(s.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "api"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 8080}, {Name: "https", Port: 8443}}},
	}, metav1.CreateOptions{})
	check(t, err)
	const from = "from: {apiVersion: v1, kind: Service, name: api}"
	s.deploy("web", "")
	s.bindWith("web", fmt.Sprintf(`env: [{name: PLAIN, %s}, {name: NAME, %[1]s, port: http}, {name: NUMBER, %[1]s, port: 8080}, {name: TEXT, %[1]s, port: "8080"},
		{name: TLS, %[1]s, port: https}]`, from))
	s.waitReady("web", "")
	got, err := installed.Environment(s.ctx, s.namespace, s.pod(deploymentResource, "web").Containers[0])
	check(t, err)
	plain := got["PLAIN"]
	want := vars{"PLAIN": plain, "NAME": plain + ":8080", "NUMBER": plain + ":8080", "TEXT": plain + ":8080", "TLS": strings.Replace(plain, "http", "https", 1) + ":8443"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the values (-want +got):\n%s", diff)
	}
	s.merge(bindingResource, "web", "spec: {env: [{name: NAME, "+from+", port: grpc}]}")
	s.waitReady("web", "FieldMissing", `no port "grpc"`)
}

func anyNameThatTheServerAcceptsIsBound(t *testing.T, s *shop) {
	const name = "Logging:Level"
	trial := shipped.Deployment("trial")
	trial.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: name}}
	_, refused := s.deployments.Create(s.ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bindWith("web", fmt.Sprintf("inject: Env, env: [{name: %q, %s, fieldPath: .status.endpoint}]", name, fromOrders))
	if refused != nil { // it is before 1.32
		s.waitReady("web", "BindFailed", name)
		return
	}
	s.waitEnv("web", vars{name: "one"})
}

func subjectsAreCounted(t *testing.T, s *shop) {
	s.setEndpoint("one")
	s.bind("front", labelled("front"), dbURL)
	s.waitCount("front", 0)
	s.deploy("a", "front")
	s.deploy("b", "front")
	s.waitCount("front", 2)
	s.delete(deploymentResource, "a")
	s.waitCount("front", 1)
}
