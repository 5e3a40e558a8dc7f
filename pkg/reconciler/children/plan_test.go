package children

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var testConfig = Config{
	Name:   "example.dev/pod",
	Parent: appsv1.SchemeGroupVersion.WithKind("Deployment"),
	Child:  corev1.SchemeGroupVersion.WithKind("Pod"),
}

type change = func(*metav1.ObjectMeta)

func testChild(changes ...change) *metav1.ObjectMeta {
	child := &metav1.ObjectMeta{Namespace: "shop", Name: "pod", UID: "c1"}
	testConfig.mark(&metav1.ObjectMeta{Name: "web", UID: "p1"}, child)
	for _, change := range changes {
		change(child)
	}
	return child
}

func annotated(text string) change {
	return func(m *metav1.ObjectMeta) { m.Annotations = map[string]string{testConfig.Name: text} }
}

func asked(r request) request {
	r.parent, r.parentUID, r.childUID = types.NamespacedName{Namespace: "shop", Name: "web"}, "p1", "c1"
	return r
}

func TestEachStateGetsItsPlan(t *testing.T) {
	var (
		recorded    = annotated(storedRecord)
		terminating = func(m *metav1.ObjectMeta) { m.DeletionTimestamp = &metav1.Time{} }
		released    = func(m *metav1.ObjectMeta) { m.Finalizers = []string{"other.dev/keep"} }
		unlabelled  = func(m *metav1.ObjectMeta) { m.Labels = nil }
		done        = func(m *metav1.ObjectMeta) { m.Labels[testConfig.Name] = labelDone }
		ownerless   = func(m *metav1.ObjectMeta) { m.OwnerReferences = nil }
		foreign     = func(m *metav1.ObjectMeta) { m.OwnerReferences[0].APIVersion = "other.dev/v1" }
		olderOwner  = func(m *metav1.ObjectMeta) { m.OwnerReferences[0].APIVersion = "apps/v1beta1" }
		recreated   = func(m *metav1.ObjectMeta) { m.UID = "c2" }
		readopted   = func(m *metav1.ObjectMeta) { m.OwnerReferences[0].UID = "p2" }

		now, deadline = requestedAt.Add(time.Minute), requestedAt.Add(10 * time.Minute)
		release       = plan{edit: edit{release: true}}
		markDone      = asked(request{release: true, done: true})
	)
	deleteAfter := func(delay time.Duration) request { return asked(request{delete: true, delay: delay, at: now}) }
	for name, test := range map[string]struct {
		child   []change
		request request
		parent  parentState
		late    time.Duration
		want    plan
	}{
		"nothing asked":                    {},
		"terminating, result not yet kept": {child: []change{terminating}},
		"release":                          {request: asked(request{release: true}), want: release},
		"release again":                    {child: []change{released}, request: asked(request{release: true})},
		"release, owner in other version":  {child: []change{olderOwner}, request: asked(request{release: true}), want: release},
		"done is one edit":                 {request: markDone, want: plan{edit: edit{label: labelDone, release: true}}},
		"done waits for a deletion":        {child: []change{recorded}, request: markDone, want: plan{edit: release.edit, deadline: deadline}},
		"delete now is recorded too": {request: deleteAfter(0),
			want: plan{edit: edit{release: true, record: newRecord("c1", now, 0)}, deleteNow: true}},
		"delete later": {request: deleteAfter(time.Hour),
			want: plan{edit: edit{record: newRecord("c1", now, time.Hour)}, deadline: now.Add(time.Hour)}},
		"a repeat moves nothing": {child: []change{recorded}, request: deleteAfter(10 * time.Minute), want: plan{deadline: deadline}},
		"a new delay has the old start": {child: []change{recorded}, request: deleteAfter(time.Hour),
			want: plan{edit: edit{record: newRecord("c1", requestedAt, time.Hour)}, deadline: requestedAt.Add(time.Hour)}},
		"a done child returns for its deletion": {child: []change{done, released}, request: deleteAfter(time.Hour),
			want: plan{edit: edit{label: labelActive, record: newRecord("c1", now, time.Hour)}, deadline: now.Add(time.Hour)}},
		"just before the deadline":     {child: []change{recorded}, late: 9*time.Minute - 1, want: plan{deadline: deadline}},
		"at the deadline":              {child: []change{recorded}, late: 9 * time.Minute, want: plan{edit: release.edit, deleteNow: true}},
		"deleted before the deadline":  {child: []change{recorded, terminating}, want: release},
		"delete what is terminating":   {child: []change{terminating}, request: deleteAfter(time.Hour), want: release},
		"orphan":                       {parent: parentGone, want: release},
		"orphan keeps its deadline":    {child: []change{recorded}, parent: parentGone, want: plan{edit: release.edit, deadline: deadline}},
		"owner reference removed":      {child: []change{ownerless}, parent: parentGone, want: release},
		"a record with no owner":       {child: []change{ownerless, recorded}, parent: parentGone, late: time.Hour, want: release},
		"a parent that cannot own it":  {child: []change{recorded}, parent: parentOutOfReach, late: time.Hour},
		"the same, terminating":        {child: []change{terminating}, parent: parentOutOfReach, want: release},
		"foreground, child not yet":    {parent: parentWaiting},
		"foreground":                   {child: []change{terminating}, parent: parentWaiting, want: release},
		"lost label is never deleted":  {child: []change{unlabelled, recorded}, request: deleteAfter(0), late: time.Hour, want: release},
		"labelled done by another":     {child: []change{done}, want: release},
		"another's child":              {child: []change{foreign, recorded}, request: deleteAfter(0), parent: parentGone, late: time.Hour},
		"another's child, terminating": {child: []change{foreign, terminating}, want: release},
		"request for an earlier child": {child: []change{recreated}, request: deleteAfter(0)},
		"request of an earlier parent": {child: []change{readopted}, request: deleteAfter(0)},
	} {
		got := testConfig.decide(testChild(test.child...), test.request, test.parent, now.Add(test.late))
		if diff := cmp.Diff(test.want, got, cmp.AllowUnexported(plan{}, edit{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestClaimIsIdempotentAndLeavesItsTemplateAlone(t *testing.T) {
	template := metav1.ObjectMeta{
		Labels:          map[string]string{"app": "web"},
		Finalizers:      []string{"other.dev/keep"},
		OwnerReferences: []metav1.OwnerReference{{Name: "old", UID: "p0", Controller: new(true)}, {Name: "bystander", UID: "b"}},
	}
	original, child := template.DeepCopy(), template
	for range 2 {
		testConfig.mark(&metav1.ObjectMeta{Name: "web", UID: "p1"}, &child)
	}
	want := metav1.ObjectMeta{
		Labels:     map[string]string{"app": "web", "example.dev/pod": "active"},
		Finalizers: []string{"other.dev/keep", "example.dev/pod"},
		OwnerReferences: []metav1.OwnerReference{
			{Name: "bystander", UID: "b"},
			{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "p1", Controller: new(true), BlockOwnerDeletion: new(true)},
		},
	}
	if diff := cmp.Diff(want, child) + cmp.Diff(original, &template); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
