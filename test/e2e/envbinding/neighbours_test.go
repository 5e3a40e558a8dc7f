package envbinding_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

// These run on a control plane of their own, with Kubernetes' controller manager. Nothing but
// its aggregation gives the controller its rights on sources and subjects.
func TestBesideKubernetesOwnControllers(t *testing.T) {
	sharedEnv, sharedInstallation := env, installed
	t.Cleanup(func() { env, installed = sharedEnv, sharedInstallation })
	env = testenv.New(t, enforceOwnerReferences)
	env.InstallCRD(t, databases)
	installed = shipped.InstallManaged(t, env)
	installed.OptIn(t, shipped.AnyKind, testenv.Rule(databases.Resource()))
	startAlone(t)

	runTogether(t, map[string]func(*testing.T, *shop){
		"RightsComeAndGoByAggregation":      rightsComeAndGoByAggregation,
		"BackgroundDeletionLeavesNothing":   deletionLeaves(metav1.DeletePropagationBackground),
		"ForegroundDeletionLeavesNothing":   deletionLeaves(metav1.DeletePropagationForeground),
		"OrphaningLeavesOrdinaryConfigMaps": deletionLeaves(metav1.DeletePropagationOrphan),
		"AJobOutlivesABackgroundDeletion":   aJobKeepsItsConfigMapPast(metav1.DeletePropagationBackground),
		"AJobOutlivesAForegroundDeletion":   aJobKeepsItsConfigMapPast(metav1.DeletePropagationForeground),
		"AFullNamespaceIsDeleted":           aFullNamespaceIsDeleted,
		"EveryPodsConfigMapStays":           everyPodsConfigMapStays,
	})
}

func rightsComeAndGoByAggregation(t *testing.T, s *shop) {
	queues := env.InstallCRD(t, testenv.CRD{Kind: "Queue"})
	s.put(queues, "jobs", "status: {url: one}")
	s.deploy("web", "")
	s.bind("web", named("web"), field("QUEUE", queues, "jobs", ".status.url"))
	s.waitReady("web", "Forbidden")
	revoke := installed.OptIn(t, shipped.Addressable, testenv.Rule(queues.Resource()))
	s.waitEnv("web", vars{"QUEUE": "one"})
	revoke()
	s.waitReady("web", "Forbidden")
}

// bindTwice leaves a binding of a Deployment with a current and a superseded ConfigMap.
func (s *shop) bindTwice(names ...string) (configMaps []string) {
	for i, endpoint := range []string{"one", "two"} {
		s.setEndpoint(endpoint)
		for _, name := range names {
			if i == 0 {
				s.deploy(name, "")
				s.bind(name, named(name), dbURL)
			}
		}
		for _, name := range names {
			configMaps = append(configMaps, s.waitBound(name, endpoint))
		}
	}
	return configMaps
}

func deletionLeaves(policy metav1.DeletionPropagation) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		configMaps := s.bindTwice("web")
		check(t, s.bindings.Delete(s.ctx, "web", metav1.DeleteOptions{PropagationPolicy: &policy}))
		s.waitGone(bindingResource, "web")
		check(t, s.checkEnv(deploymentResource, "web", nil))
		if policy == metav1.DeletePropagationOrphan {
			s.waitConfigMaps(configMaps...)
			for _, name := range configMaps {
				s.delete(configMapResource, name) // no finalizer must hold it
			}
		}
		s.waitConfigMaps()
	}
}

func aFullNamespaceIsDeleted(t *testing.T, s *shop) {
	var names []string
	for i := range 15 {
		names = append(names, "web-"+strconv.Itoa(i))
	}
	s.bindTwice(names...)
	// The right on this subject comes from a Role, which goes with the namespace.
	apps := env.InstallCRD(t, testenv.CRD{Kind: "App"})
	installed.Identity.Grant(t, s.namespace, testenv.Rule(apps.Resource(), "get", "list", "watch", "patch"))
	s.put(apps, "app", template)
	s.bind("app", custom(apps, "app"), dbURL)
	s.waitBound("app", "two")

	namespaces := env.Kube.CoreV1().Namespaces()
	check(t, namespaces.Delete(s.ctx, s.namespace, metav1.DeleteOptions{}))
	testenv.Eventually(t, func() error {
		namespace, err := namespaces.Get(s.ctx, s.namespace, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(fmt.Errorf("the namespace is still there: %+v", namespace.Status), err)
	})
	for _, resource := range []schema.GroupVersionResource{bindingResource, configMapResource, deploymentResource, apps.GVR()} {
		if left, err := env.Dynamic.Resource(resource).Namespace(s.namespace).List(s.ctx, metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
			t.Errorf("%v are left: %v", left, err)
		}
	}
}

// checkPods fails the test if any ReplicaSet that has pods lacks its ConfigMap. It returns the pods.
func (s *shop) checkPods() []corev1.Pod {
	s.t.Helper()
	pods, err := env.Kube.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{})
	check(s.t, err)
	for _, pod := range pods.Items {
		for _, name := range shipped.ConfigMaps(pod.Spec.Containers[0]) {
			_, err := s.configMaps.Get(s.ctx, name, metav1.GetOptions{})
			// The pod may have gone since it was listed.
			if _, podErr := env.Kube.CoreV1().Pods(s.namespace).Get(s.ctx, pod.Name, metav1.GetOptions{}); err != nil && podErr == nil {
				s.t.Fatalf("the ReplicaSet %s has pods that cannot start: %v", pod.OwnerReferences[0].Name, err)
			}
		}
	}
	return pods.Items
}

// finishRollout makes pods ready, as a kubelet would, until a Deployment has only new ones.
func (s *shop) finishRollout(name string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		for _, pod := range s.checkPods() {
			if len(pod.Status.Conditions) == 0 {
				pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
				_, _ = env.Kube.CoreV1().Pods(s.namespace).UpdateStatus(s.ctx, &pod, metav1.UpdateOptions{}) // or in the next round
			}
		}
		d, err := s.deployments.Get(s.ctx, name, metav1.GetOptions{})
		check(s.t, err)
		if want := *d.Spec.Replicas; d.Status.ObservedGeneration != d.Generation || d.Status.Replicas != want || d.Status.UpdatedReplicas != want || d.Status.ReadyReplicas != want {
			return fmt.Errorf("the rollout is at %+v", d.Status)
		}
		return nil
	})
}

func everyPodsConfigMapStays(t *testing.T, s *shop) {
	s.deploy("web", "")
	s.merge(deploymentResource, "web", "spec: {replicas: 3}")
	s.setEndpoint("one")
	s.bindWith("web", "retainFor: 0s")
	for _, endpoint := range []string{"one", "two", "three"} {
		s.setEndpoint(endpoint)
		current := s.waitBound("web", endpoint)
		s.settle() // the rollout stalls meanwhile, for longer than retainFor
		s.settle()
		s.finishRollout("web")
		s.waitConfigMaps(current)
	}
}
