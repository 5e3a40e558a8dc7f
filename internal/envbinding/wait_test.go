package envbinding

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	clienttesting "k8s.io/client-go/testing"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	fakeclient "github.com/duckwatch/duckwatch/pkg/client/injection/client/fake"
)

func TestAPromptAnswerCostsNoPendingStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, objects{binding(), database("one"), deployment("web")})
		s.cluster.Hold(deploymentKind)
		time.AfterFunc(20*time.Millisecond, func() { s.cluster.Resume(deploymentKind) })
		check(t, s.pass())
		for _, action := range fakeclient.Get(s.ctx).Actions() {
			if update, ok := action.(clienttesting.UpdateAction); ok {
				if said := update.GetObject().(*v1alpha1.EnvBinding).Status.GetCondition(v1alpha1.ConditionSourcesResolved); said.GetReason() == "Pending" {
					t.Errorf("a status says %+v", said)
				}
			}
		}
		if !s.ready().IsTrue() {
			t.Errorf("after one pass, Ready is %+v", s.ready())
		}
	})
}

func TestAllReadsOfAPassShareOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := binding()
		for i := range 255 {
			variable := b.Spec.Env[0]
			variable.Name, variable.From.Name = fmt.Sprint("V", i), fmt.Sprint("db-", i)
			b.Spec.Env = append(b.Spec.Env, variable)
		}
		s := newServer(t, objects{b, database("one"), deployment("web")})
		s.cluster.Hold(databaseKind)
		start := time.Now()
		_ = s.pass() // it ends on the pending reads
		if took := time.Since(start); took > time.Second || s.ready().GetReason() != "Pending" {
			t.Errorf("the pass held its worker for %v, and left Ready as %+v", took, s.ready())
		}
	})
}
