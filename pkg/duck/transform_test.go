package duck

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podToTransform() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u1", ResourceVersion: "7"}}
}

func TestTransformConvertsEachObjectOnceAndKeepsItsIdentity(t *testing.T) {
	calls := 0
	for name, transform := range map[string]func(any) (any, error){
		"another type": Transform(func(*corev1.Pod) (*corev1.Secret, error) { calls++; return &corev1.Secret{}, nil }),
		"a copy":       Transform(func(*corev1.Pod) (*corev1.Pod, error) { calls++; return &corev1.Pod{}, nil }),
		"in place":     Transform(func(p *corev1.Pod) (*corev1.Pod, error) { calls++; *p = corev1.Pod{}; return p, nil }),
	} {
		calls = 0
		for objects := 1; objects <= 2; objects++ {
			once, err := transform(podToTransform())
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			runtime.GC()
			if twice, err := transform(once); err != nil || twice != once || calls != objects {
				t.Errorf("%s: %d calls for %d objects, then %v", name, calls, objects, err)
			}
			if o, ok := once.(metav1.Object); !ok || o.GetNamespace() != "shop" || o.GetName() != "web" || o.GetUID() != "u1" || o.GetResourceVersion() != "7" {
				t.Errorf("%s: lost the identity: %+v", name, once)
			}
		}
	}
}

func TestTransformErrorsNameTheCause(t *testing.T) {
	returning := func(err error) func(any) (any, error) {
		return Transform(func(*corev1.Pod) (*corev1.Secret, error) { return nil, err })
	}
	for _, test := range []struct {
		transform func(any) (any, error)
		object    any
		want      string
	}{
		{returning(errors.New("no node")), podToTransform(), `"shop/web": no node`},
		{returning(nil), podToTransform(), `"shop/web": the result is nil`},
		{returning(nil), &corev1.Node{}, "*v1.Pod, and the informer gave it *v1.Node"},
		{returning(nil), (*corev1.Pod)(nil), "non-nil"},
	} {
		if _, err := test.transform(test.object); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestTransformForgetsObjectsThatAreGone(t *testing.T) {
	var set weakSet[corev1.Pod]
	set.add(podToTransform())
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); runtime.GC() {
		empty := true
		for range set.members.Range {
			empty = false
		}
		if empty {
			return
		}
	}
	t.Error("the set still holds an object that nothing else does")
}
