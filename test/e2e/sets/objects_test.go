package sets_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/duckwatch/duckwatch/pkg/apply"
)

var (
	configMaps   = corev1.SchemeGroupVersion.WithResource("configmaps")
	secrets      = corev1.SchemeGroupVersion.WithResource("secrets")
	services     = corev1.SchemeGroupVersion.WithResource("services")
	claims       = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	namespaces   = corev1.SchemeGroupVersion.WithResource("namespaces")
	deployments  = appsv1.SchemeGroupVersion.WithResource("deployments")
	jobs         = batchv1.SchemeGroupVersion.WithResource("jobs")
	clusterRoles = rbacv1.SchemeGroupVersion.WithResource("clusterroles")
)

func toJSON(t *testing.T, text string) []byte {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	return converted
}

func manifest(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	o := &unstructured.Unstructured{}
	must(t, o.UnmarshalJSON(toJSON(t, fmt.Sprintf(format, args...))))
	return o
}

func children(all ...apply.Object) []apply.Object { return all }

// configMapsNamed declares one with a key for each name.
func configMapsNamed(names ...string) func() []apply.Object {
	return func() (all []apply.Object) {
		for _, name := range names {
			all = append(all, configMap(name, "key", "value"))
		}
		return all
	}
}

// configMap takes keys and values in turn.
func configMap(name string, data ...string) *corev1.ConfigMap {
	c := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}}
	for i := 0; i < len(data); i += 2 {
		c.Data[data[i]] = data[i+1]
	}
	return c
}

func podSpec(image string) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{
		Name: "app", Image: image, Ports: []corev1.ContainerPort{{ContainerPort: 53}, {ContainerPort: 53, Protocol: corev1.ProtocolUDP}},
		Env:       []corev1.EnvVar{{Name: "A", Value: "1"}, {Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0.1")}},
	}}}
}

// deployment has no replicas, so that it becomes ready without a kubelet.
func deployment(image string) *appsv1.Deployment {
	const name = "web"
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec(image)},
	}}
}

// service is headless, since the server has few addresses.
func service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}},
	}}
}

func job(image string) *batchv1.Job {
	j := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "once"}}
	j.Spec.Template.Spec = podSpec(image)
	j.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return j
}

func claim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

func clusterRole(name string) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// widget takes the YAML of its spec.
func widget(t *testing.T, name, spec string) *unstructured.Unstructured {
	t.Helper()
	return manifest(t, "{apiVersion: %s, kind: Widget, metadata: {name: %s}, spec: %s}", widgets.APIVersion(), name, spec)
}
