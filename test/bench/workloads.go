package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// workloads are so many that differ, each with replicas pods. Pod i is of workload i/replicas.
type workloads struct {
	count int
	// owned is how many of the first have the app of the same number as their pods' controller.
	owned int
}

// hexOf returns up to 64 digits that look random, and are the same for the same parts.
func hexOf(digits int, parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, parts...)))[:digits]
}

var words = strings.Fields(`account alert api audit auth basket billing broker cache catalog checkout cluster coupon cron delivery
	email event export feed fraud gateway image index inventory invoice ledger login metrics notify order partner payment price
	profile proxy queue rating refund report review router search session shipping stock stream tax token trace upload worker`)

func workloadName(w int) string {
	return fmt.Sprintf("%s-%s-%d", words[w%len(words)], words[w/len(words)%len(words)], w)
}

func (ws workloads) controller(w int) metav1.OwnerReference {
	if w < ws.owned {
		return controlledByApp(w)[0]
	}
	set := lastingMetaOf(types.NamespacedName{Namespace: namespaceOf(w), Name: workloadName(w) + "-" + hexOf(10, "template", w)})
	return *metav1.NewControllerRef(&set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
}

func workloadPodKey(i int) types.NamespacedName {
	w := i / replicas
	return types.NamespacedName{Namespace: namespaceOf(w), Name: fmt.Sprintf("%s-%s-%s%02x", workloadName(w), hexOf(10, "template", w), hexOf(3, "pod", i), i%replicas)}
}

func containerID(pod, container int) string { return "containerd://" + hexOf(64, pod, container) }

// These two stand in a template for what differs between its pods, also in managedFields.
const templateVolume, templateIP = "kube-api-access-xxxxx", "10.255.255.255"

// template returns a pod of one to three containers, as a ReplicaSet would send it.
func (ws workloads) template(w int) *corev1.Pod {
	r, name := rand.New(rand.NewPCG(uint64(w), 0)), workloadName(w)
	word := func() string { return words[r.IntN(len(words))] }
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: name, GenerateName: name + "-" + hexOf(10, "template", w) + "-", OwnerReferences: []metav1.OwnerReference{ws.controller(w)},
		Labels: map[string]string{
			"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": word(), "pod-template-hash": hexOf(10, "template", w),
			"app.kubernetes.io/version": fmt.Sprintf("%d.%d.%d", r.IntN(4), r.IntN(50), r.IntN(10)),
		},
		Annotations: map[string]string{"checksum/config": hexOf(64, "config", w)},
	}}
	for range r.IntN(4) {
		pod.Annotations["example.com/"+word()+"-"+word()] = word() + "-" + hexOf(8, r.Int())
	}
	pod.Spec.NodeName, pod.Spec.ServiceAccountName = nodeOf(0), name
	pod.Spec.Volumes = []corev1.Volume{{Name: templateVolume, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}, Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}}}},
	}}}}}
	mounts := []corev1.VolumeMount{{Name: templateVolume, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}}
	for n := range r.IntN(4) {
		volume := fmt.Sprint(word(), "-", n)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: []corev1.VolumeSource{
			{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name + "-" + volume}}},
			{Secret: &corev1.SecretVolumeSource{SecretName: name + "-" + volume}},
			{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		}[r.IntN(3)]})
		mounts = append(mounts, corev1.VolumeMount{Name: volume, MountPath: "/etc/" + volume})
	}
	for n := range 1 + r.IntN(3) {
		container := corev1.Container{
			Name: fmt.Sprint(word(), "-", n), Image: fmt.Sprintf("registry.example.com/%s/%s:%s", word(), word(), hexOf(7, r.Int())),
			Ports: []corev1.ContainerPort{{Name: fmt.Sprint("http-", n), ContainerPort: 1024 + r.Int32N(9000)}}, VolumeMounts: mounts[:1+r.IntN(len(mounts))],
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(10+10*r.IntN(90), "m")), "memory": resource.MustParse(fmt.Sprint(32<<r.IntN(4), "Mi"))},
				Limits:   corev1.ResourceList{"memory": resource.MustParse(fmt.Sprint(256<<r.IntN(4), "Mi"))},
			},
		}
		for range r.IntN(5) {
			container.Args = append(container.Args, fmt.Sprintf("--%s-%s=%d", word(), word(), r.IntN(1000)))
		}
		for i := range 1 + r.IntN(10) {
			variable := corev1.EnvVar{Name: strings.ToUpper(fmt.Sprint(word(), "_", word(), i))}
			if r.IntN(4) == 0 {
				variable.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: word()}}
			} else {
				variable.Value = fmt.Sprintf("http://%s.%s.svc:%d", word(), word(), 1024+r.IntN(9000))
			}
			container.Env = append(container.Env, variable)
		}
		probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/" + word(), Port: intstr.FromString(container.Ports[0].Name)}}}
		if r.IntN(4) > 0 {
			container.ReadinessProbe = probe
		}
		if r.IntN(2) > 0 {
			container.LivenessProbe = probe
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
	}
	return pod
}

// setRunning gives a pod the status that a kubelet would.
func setRunning(pod *corev1.Pod) {
	started, status := metav1.NewTime(creation), &pod.Status
	status.Phase, status.StartTime, status.PodIP, status.HostIP = corev1.PodRunning, &started, templateIP, "10.128.0.1"
	status.PodIPs, status.HostIPs = []corev1.PodIP{{IP: status.PodIP}}, []corev1.HostIP{{IP: status.HostIP}}
	for _, condition := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: started})
	}
	for _, c := range pod.Spec.Containers {
		repository, _, _ := strings.Cut(c.Image, ":")
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Ready: true, Started: new(true), Image: c.Image, ImageID: repository + "@sha256:" + hexOf(64, c.Image), ContainerID: containerID(0, 0),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
		})
	}
}

// prepare has the server store one pod of each workload, which gives it its defaults and the
// managedFields of two writers.
func (ws workloads) prepare(t testenv.TB, c *cluster) {
	ctx, pods := t.Context(), c.Kube.CoreV1().Pods(metav1.NamespaceDefault)
	c.workloads = make([]*corev1.Pod, ws.count)
	var all errgroup.Group
	all.SetLimit(writers)
	for w := range ws.count {
		all.Go(func() error {
			pod, err := pods.Create(ctx, ws.template(w), metav1.CreateOptions{FieldManager: "kube-controller-manager"})
			if err != nil {
				return err
			}
			setRunning(pod)
			if c.workloads[w], err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"}); err != nil {
				return err
			}
			return pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		})
	}
	fatal(t, all.Wait())
	var total int
	for _, pod := range c.workloads {
		total += pod.Size()
	}
	t.Logf("a pod of the %d workloads has %d bytes of protobuf on average", ws.count, total/ws.count)
}

// workloadPod gives pod i all that differs between the pods of a workload.
func (c *cluster) workloadPod(i int) *corev1.Pod {
	pod, meta := c.workloads[i/replicas].DeepCopy(), lastingMetaOf(workloadPodKey(i))
	volume, ip := "kube-api-access-"+hexOf(5, "volume", i), fmt.Sprintf("10.%d.%d.%d", 64+i%61, i%251, 1+i%241)
	started := metav1.NewTime(creation.Add(time.Duration(i*7919%1_000_000) * time.Second))
	pod.SetGroupVersionKind(podKind)
	pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion, pod.CreationTimestamp = meta.Namespace, meta.Name, meta.UID, "", started
	for n := range pod.ManagedFields {
		entry := &pod.ManagedFields[n]
		fields := bytes.ReplaceAll(entry.FieldsV1.GetRawBytes(), []byte(templateVolume), []byte(volume))
		entry.Time, entry.FieldsV1 = &started, metav1.NewFieldsV1(strings.ReplaceAll(string(fields), templateIP, ip))
	}
	pod.Spec.NodeName, pod.Spec.Volumes[0].Name = nodeOf(i), volume
	status := &pod.Status
	status.StartTime, status.PodIP, status.HostIP = &started, ip, fmt.Sprintf("10.128.%d.%d", i%997/250, 1+i%997%250)
	status.PodIPs[0].IP, status.HostIPs[0].IP = status.PodIP, status.HostIP
	for n := range status.Conditions {
		status.Conditions[n].LastTransitionTime = metav1.NewTime(started.Add(time.Duration(n*(1+i%7)) * time.Second))
	}
	for n := range pod.Spec.Containers {
		pod.Spec.Containers[n].VolumeMounts[0].Name = volume
		status.ContainerStatuses[n].ContainerID, status.ContainerStatuses[n].State.Running.StartedAt = containerID(i, n), started
	}
	return pod
}

func (ws workloads) podSeed() seed {
	return seed{
		name: "pods of workloads", resource: podResource, count: ws.count * replicas, key: workloadPodKey, prepare: ws.prepare,
		object: func(c *cluster, i int) (runtime.Object, error) { return c.workloadPod(i), nil },
	}
}

func podSum(pod *corev1.Pod) string {
	return pod.Name + " " + pod.Status.ContainerStatuses[0].ContainerID
}

func wantedPodSum(i int) string { return workloadPodKey(i).Name + " " + containerID(i, 0) }

// reader returns an operator that lists the pods of the first so many workloads, by its index.
func (ws workloads) reader(things int) operator {
	return operator{
		apps: ws.owned, things: things, owned: &corev1.Pod{},
		line: func(w int) string { return lines(replicas, func(n int) string { return wantedPodSum(w*replicas + n) }) },
		read: func(ctx context.Context, c client.Reader, w int) (string, error) {
			var pods corev1.PodList
			err := c.List(ctx, &pods, client.InNamespace(namespaceOf(w)), client.MatchingFields{byController: ws.controller(w).Name})
			return lines(len(pods.Items), func(n int) string { return podSum(&pods.Items[n]) }), err
		},
	}
}
