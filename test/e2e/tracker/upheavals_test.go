package tracker_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

// Here the faults are those of a real control plane: two API servers behind a load balancer.
func TestChaosOfTheControlPlaneEndsAtTheServersTruth(t *testing.T) {
	c := &upheavals{chaos: newChaos(t), peer: env.StartPeer(t)}
	c.balance()
	rounds := []func(){c.lag, c.restartInTurn, c.throttle, c.restoreEtcd}
	c.run(len(rounds), func(round int) { rounds[round%len(rounds)]() })
}

type upheavals struct {
	*chaos
	peer *testenv.Peer
}

func (c *upheavals) balance() { check(c.t, c.proxy.Balance(env.DirectConfig(), c.peer.Config())) }

// work writes, changes what is read, and has watches resume on whichever server is next.
func (c *upheavals) work() {
	c.takeSteps(chaosSteps/3, func() {
		w, name := pick(c.chaos, c.kinds).in(pick(c.chaos, c.namespaces)), nth(c.rand.IntN(chaosNames))
		switch roll := c.rand.IntN(14); roll {
		case 0:
			w.remove(name)
		case 1:
			pick(c.chaos, c.witnesses).aim(c.targets())
		case 2:
			c.proxy.EndWatches(func(r proxy.Request) bool { return r.Group == w.Group || r.Resource == "secrets" })
		case 3, 4:
			c.informed.changeSecret()
		case 5:
			c.informed.readSecret()
		case 6:
			c.informed.replaceHandler()
		default:
			c.paint(w, name)
		}
	})
}

func (c *upheavals) lag() {
	c.taken["lag"]++
	c.peer.SetLag(time.Duration(100+c.rand.IntN(1400)) * time.Millisecond)
	c.work()
	c.work()
	c.peer.SetLag(0)
	if rejected := c.proxy.Requests(func(r proxy.Request) bool { return r.Status == http.StatusUnauthorized }); len(rejected) > 0 {
		c.t.Fatalf("%d requests got 401, so one of the servers is not being read", len(rejected))
	}
}

// The load balancer takes a while to notice that the peer has gone, and never notices the other.
func (c *upheavals) restartInTurn() {
	c.taken["rolling restart"]++
	c.peer.Stop(c.t)
	c.work()
	check(c.t, c.proxy.Balance(env.DirectConfig()))
	c.peer.Start(c.t)
	c.balance()
	env.RestartAPIServer(c.t)
	c.work()
}

// throttle gives the factory's identity a priority level that admits one request at a time.
func (c *upheavals) throttle() {
	flow, meta, ctx := env.Kube.FlowcontrolV1(), metav1.ObjectMeta{Name: env.Name("throttled")}, context.WithoutCancel(c.t.Context())
	_, err := flow.PriorityLevelConfigurations().Create(ctx, &flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: meta, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: new(int32(0)), BorrowingLimitPercent: new(int32(0)),
			LimitResponse: flowcontrolv1.LimitResponse{Type: flowcontrolv1.LimitResponseTypeReject},
		},
	}}, metav1.CreateOptions{})
	check(c.t, err)
	all := []string{"*"}
	_, err = flow.FlowSchemas().Create(ctx, &flowcontrolv1.FlowSchema{ObjectMeta: meta, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: meta.Name}, MatchingPrecedence: 2,
		Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
			Subjects:      []flowcontrolv1.Subject{{Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: c.id.User}}},
			ResourceRules: []flowcontrolv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
		}},
	}}, metav1.CreateOptions{})
	check(c.t, err)

	testenv.Eventually(c.t, func() error {
		c.work()
		return atLeast("requests that Priority and Fairness rejected", int(env.Metric(c.t, "apiserver_flowcontrol_rejected_requests_total", map[string]string{"priority_level": meta.Name})), 1)
	})
	c.taken["429 of the server"] += len(c.proxy.Requests(func(r proxy.Request) bool { return r.Status == http.StatusTooManyRequests }))
	check(c.t, flow.FlowSchemas().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	check(c.t, flow.PriorityLevelConfigurations().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
}

// restoreEtcd stops both servers first, as etcd's manual demands.
func (c *upheavals) restoreEtcd() {
	c.taken["restore"]++
	c.peer.Stop(c.t)
	check(c.t, c.proxy.Balance(env.DirectConfig()))
	restore, backedUp := env.BackUpEtcd(c.t), c.writes
	c.work()
	for value := backedUp + 1; value <= c.writes; value++ {
		c.undone.Store(value, true)
	}
	c.restored.Store(true)
	restore()
	c.peer.Start(c.t)
	c.balance()
	c.work()
}
