package children_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAClaimWithNoCreateNeverMakesAListFail(t *testing.T) {
	for _, metadata := range []metav1.ObjectMeta{{Name: "pod"}, {GenerateName: "pod-"}} {
		synctest.Test(t, func(t *testing.T) {
			r, refused := newRig(t), errors.New("over the quota")
			for range 3 {
				// A pending pass would reset the backoff of this retry.
				err := r.pass(func(context.Context) error {
					must(r.pods.Claim(r.ctx, r.parent, &corev1.Pod{ObjectMeta: metadata}))
					if _, err := r.pods.List(r.parent); err != nil {
						return err
					}
					return refused
				})
				if woken := r.woken(); !errors.Is(err, refused) || len(woken) > 0 {
					t.Fatalf("got %v, and the wakes %q", err, woken)
				}
			}
		})
	}
}
