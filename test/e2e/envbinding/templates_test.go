package envbinding_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

var (
	jobs     = testenv.CRD{Group: "batch", Kind: "Job"}
	cronJobs = testenv.CRD{Group: "batch", Kind: "CronJob"}
)

const cronJobSubject = "subject: {apiVersion: batch/v1, kind: CronJob, name: web}"

func (s *shop) createCronJob() {
	s.t.Helper()
	job := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: batchv1.CronJobSpec{Schedule: "@daily"}}
	job.Spec.JobTemplate.Spec.Template.Spec = corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "app", Image: "app"}}}
	_, err := env.Kube.BatchV1().CronJobs(s.namespace).Create(s.ctx, job, metav1.CreateOptions{})
	check(s.t, err)
}

// jobTemplate returns the present one of the CronJob "web".
func (s *shop) jobTemplate() batchv1.JobSpec {
	s.t.Helper()
	cronJob, err := env.Kube.BatchV1().CronJobs(s.namespace).Get(s.ctx, "web", metav1.GetOptions{})
	check(s.t, err)
	return cronJob.Spec.JobTemplate.Spec
}

func (s *shop) startJob(name string, spec batchv1.JobSpec) {
	s.t.Helper()
	_, err := env.Kube.BatchV1().Jobs(s.namespace).Create(s.ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	check(s.t, err)
}

func (s *shop) failJob(name string) {
	s.t.Helper()
	_, err := env.Kube.BatchV1().Jobs(s.namespace).Patch(s.ctx, name, types.MergePatchType, []byte(`{"status": {"startTime": "2026-01-01T00:00:00Z",
		"conditions": [{"type": "FailureTarget", "status": "True"}, {"type": "Failed", "status": "True"}]}}`), metav1.PatchOptions{}, "status")
	check(s.t, err)
}

// supersede gives the binding "web" new values, and returns their ConfigMap.
func (s *shop) supersede(endpoint string) string {
	s.t.Helper()
	s.setEndpoint(endpoint)
	return s.waitBound("web", endpoint)
}

func aRunningJobKeepsItsConfigMapAndNoOther(t *testing.T, s *shop) {
	s.createCronJob()
	s.bindWith("web", cronJobSubject+", retainFor: 0s")
	first := s.supersede("one")
	s.startJob("slow", s.jobTemplate())
	s.supersede("two")
	third := s.supersede("three")
	s.settle()
	s.waitConfigMaps(first, third)
	check(t, s.checkEnv(jobs.GVR(), "slow", vars{"DB_URL": "one"}))

	s.failJob("slow")
	s.waitConfigMaps(third)
}

// The CronJob controller works from a cache.
func aJobThatStartsLateStopsTheClock(t *testing.T, s *shop) {
	s.createCronJob()
	s.bindWith("web", cronJobSubject)
	first := s.supersede("one")
	outdated := s.jobTemplate()
	s.supersede("two")
	s.waitScheduled(first, true)

	s.startJob("late", outdated)
	_, err := env.Kube.BatchV1().CronJobs(s.namespace).Patch(s.ctx, "web", types.MergePatchType, []byte(`{"status":{"active":[{"name":"late"}]}}`), metav1.PatchOptions{}, "status")
	check(t, err)
	s.waitScheduled(first, false)
}

func aRevisionKeepsItsConfigMap(t *testing.T, s *shop) {
	services := env.InstallCRD(t, testenv.CRD{Group: "serving.knative.dev", Kind: "Service"})
	revisions := env.InstallCRD(t, testenv.CRD{Group: "serving.knative.dev", Kind: "Revision"})
	optInWorkload(t, services)
	installed.OptIn(t, shipped.AnyKind, testenv.Rule(revisions.Resource(), "list"))
	s.put(services, "web", template)
	s.bindWith("web", "subject: {apiVersion: serving.knative.dev/v1, kind: Service, name: web}, retainFor: 0s")
	first := s.supersede("one")
	spec, err := json.Marshal(s.pod(services.GVR(), "web"))
	check(t, err)
	s.put(revisions, "web-00001", "spec: "+string(spec))
	s.supersede("two")
	third := s.supersede("three")
	s.settle()
	s.waitConfigMaps(first, third)

	s.delete(revisions.GVR(), "web-00001")
	s.waitConfigMaps(third)
}

func aKindThatCountsNoPodsKeepsWhatIsUsed(t *testing.T, s *shop) {
	apps, _ := workloadKind(t)
	s.put(apps, "web", "spec: {template: {spec: {containers: [{name: app, image: app}]}}}")
	s.bindWith("web", fmt.Sprintf("subject: {apiVersion: %s, kind: App, name: web}, retainFor: 0s", apps.APIVersion()))

	first := s.supersede("one")
	env.ServiceAccount(t, s.namespace, "default")
	pod, err := env.Kube.CoreV1().Pods(s.namespace).Create(s.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: s.pod(apps.GVR(), "web")}, metav1.CreateOptions{})
	check(t, err)
	second := s.supersede("two")
	idle := shipped.Deployment("idle")
	idle.Spec.Replicas, idle.Spec.Template.Spec = new(int32(0)), s.pod(apps.GVR(), "web")
	_, err = s.deployments.Create(s.ctx, idle, metav1.CreateOptions{})
	check(t, err)
	third, fourth := s.supersede("three"), s.supersede("four")
	s.settle()
	s.settle()
	s.waitConfigMaps(first, second, third, fourth) // the controller may not list pods, so it cannot tell

	installed.Identity.Grant(t, s.namespace, testenv.Rule(corev1.Resource("pods"), "list"))
	s.waitConfigMaps(first, second, fourth)
	pod.Status.Phase = corev1.PodSucceeded
	_, err = env.Kube.CoreV1().Pods(s.namespace).UpdateStatus(s.ctx, pod, metav1.UpdateOptions{})
	check(t, err)
	s.delete(deploymentResource, "idle")
	s.waitConfigMaps(fourth)
}

func whatMayBeInUseNeverHoldsUpNewValues(t *testing.T, s *shop) {
	apps, _ := workloadKind(t)
	s.put(apps, "web", template)
	variables := []string{"{name: DB_URL, " + fromOrders + ", fieldPath: .status.endpoint}"}
	for i := range 7 {
		variables = append(variables, fmt.Sprintf("{name: V%d, %s, fieldPath: .status.endpoint}", i, fromOrders))
	}
	s.bindWith("web", fmt.Sprintf("subject: {apiVersion: %s, kind: App, name: web}, retainFor: 0s, env: [%s]", apps.APIVersion(), strings.Join(variables, ", ")))
	var names []string
	for i := range 10 { // each takes nearly 1 MiB
		names = append(names, s.supersede(strings.Repeat(fmt.Sprint(i), 127<<10)))
	}
	s.settle()
	s.settle()
	testenv.Eventually(t, func() error {
		list, err := s.configMaps.List(s.ctx, metav1.ListOptions{})
		if err == nil && (len(list.Items) != 5 || !slices.ContainsFunc(list.Items, func(c corev1.ConfigMap) bool { return c.Name == names[9] })) {
			err = fmt.Errorf("there are %d ConfigMaps, want the present one and 4 MiB of others", len(list.Items))
		}
		return err
	})
}

func aJobKeepsItsConfigMapPast(policy metav1.DeletionPropagation) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		s.createCronJob()
		s.bindWith("web", cronJobSubject)
		first := s.supersede("one")
		s.startJob("slow", s.jobTemplate())
		s.supersede("two")

		check(t, s.bindings.Delete(s.ctx, "web", metav1.DeleteOptions{PropagationPolicy: &policy}))
		s.waitGone(bindingResource, "web")
		s.waitConfigMaps(first)
		if policy == metav1.DeletePropagationForeground {
			s.waitEvent("CleanupFailed", `Job "slow"`)
		}
		check(t, s.checkEnv(jobs.GVR(), "slow", vars{"DB_URL": "one"}))

		check(t, env.Kube.BatchV1().Jobs(s.namespace).Delete(s.ctx, "slow", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
		s.waitConfigMaps()
	}
}
