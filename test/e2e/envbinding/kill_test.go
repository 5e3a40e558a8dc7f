package envbinding_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of the SIGKILL test")
	kills = flag.Int("kills", 30, "how often the SIGKILL test kills the controller")
)

const (
	churnSlots     = 5
	churnRetainFor = 700 * time.Millisecond
)

func TestSIGKILLAtRandomPointsSticksLeaksAndRushesNothing(t *testing.T) {
	s := newShop(t)
	history := recordHistory(t, s.namespace)
	c := &churn{shop: s, random: rand.New(rand.NewPCG(*seed, 0))}
	for i := range churnSlots {
		s.deploy(slot(i), c.tier())
		c.setSource(i)
	}

	points := rand.New(rand.NewPCG(*seed, 1))
	for range *kills {
		c.step() // while no controller runs
		controller := startAlone(t)
		killed := killAfter(controller, s.namespace, 1+points.IntN(30))
		controller.WaitForLog(t, "Starting controller and workers")
		c.until(killed)
		if code := controller.Wait(t); code != -1 {
			t.Fatalf("the controller ended by itself, with %d", code)
		}
	}

	startAlone(t)
	testenv.Eventually(t, c.converged)
	check(t, s.bindings.DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	for i := range churnSlots {
		s.waitGone(bindingResource, slot(i))
	}
	s.waitConfigMaps()
	for i := range churnSlots {
		check(t, s.checkEnv(deploymentResource, slot(i), nil))
	}

	expired, finalized := history.checkDeletions(s, churnRetainFor)
	t.Logf("seed %d: %d kills, %d edits; %d ConfigMaps expired and %d went with their binding", *seed, *kills, c.steps, expired, finalized)
	if expired == 0 || finalized == 0 {
		t.Error("the churn did not exercise both ways in which a ConfigMap is deleted")
	}
}

// killAfter kills the controller as it makes its nth write, so that the kills
// fall between and inside the steps of a pass on a machine of any speed.
func killAfter(controller replica, namespace string, n int) <-chan struct{} {
	killed := make(chan struct{})
	notEvents := func(r proxy.Request) bool { return r.Resource != "events" }
	go func() {
		defer close(killed)
		for poll := time.Tick(time.Millisecond); !controller.Exited() && len(controller.writes(namespace, notEvents)) < n; {
			<-poll
		}
		controller.Kill()
	}()
	return killed
}

func slot(i int) string { return fmt.Sprint("slot-", i) }

// churn edits a few bindings, Deployments and Databases. Values come from a small
// set, so that they often come back.
type churn struct {
	*shop

	random    *rand.Rand
	endpoints [churnSlots]string
	steps     int
}

func (c *churn) tier() string { return fmt.Sprint("tier-", c.random.IntN(2)) }

func (c *churn) setSource(i int) {
	c.endpoints[i] = fmt.Sprint("value-", c.random.IntN(5))
	c.put(databases, slot(i), "status: {endpoint: "+c.endpoints[i]+"}")
}

func (c *churn) until(done <-chan struct{}) {
	for pace, limit := time.Tick(60*time.Millisecond), time.After(testenv.Timeout); ; {
		select {
		case <-done:
			return
		case <-limit:
			c.t.Fatal("the controller has stopped writing")
		case <-pace:
			c.step()
		}
	}
}

func (c *churn) step() {
	c.steps++
	i, other, tier := c.random.IntN(churnSlots), slot(c.random.IntN(churnSlots)), c.tier()
	subject, patch := named(other), "{selector: null, name: "+other+"}"
	if c.random.IntN(2) == 0 {
		subject, patch = labelled(tier), "{name: null, selector: {matchLabels: {tier: "+tier+"}}}"
	}

	var err error
	switch roll := c.random.IntN(20); {
	case roll < 5:
		binding := newBinding(slot(i), subject, field(slot(i), databases, slot(i), ".status.endpoint"))
		binding.Spec.RetainFor = &metav1.Duration{Duration: churnRetainFor}
		_, err = c.bindings.Create(c.ctx, binding, metav1.CreateOptions{})
	case roll < 6:
		err = c.bindings.Delete(c.ctx, slot(i), metav1.DeleteOptions{})
	case roll < 9:
		err = c.tryMerge(bindingResource, slot(i), "spec: {subject: "+patch+"}")
	case roll < 11:
		c.merge(deploymentResource, slot(i), "metadata: {labels: {tier: "+tier+"}}")
	default:
		c.setSource(i)
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
		check(c.t, err)
	}
}

// converged compares the namespace with what the specs alone call for.
func (c *churn) converged() error {
	bindings, err := c.bindings.List(c.ctx, metav1.ListOptions{})
	check(c.t, err)
	deployments, err := c.deployments.List(c.ctx, metav1.ListOptions{})
	check(c.t, err)
	configMaps, err := c.configMaps.List(c.ctx, metav1.ListOptions{})
	check(c.t, err)

	values := vars{}
	for i, endpoint := range c.endpoints {
		values[slot(i)] = endpoint
	}
	for _, deployment := range deployments.Items {
		want := vars{}
		for _, binding := range bindings.Items {
			if binding.DeletionTimestamp != nil || !binding.IsReady() {
				return fmt.Errorf("%s has not settled: %+v", binding.Name, binding)
			}
			subject := binding.Spec.Subject
			if subject.Name == deployment.Name || subject.Selector != nil && subject.Selector.MatchLabels["tier"] == deployment.Labels["tier"] {
				want[binding.Name] = values[binding.Name]
			}
		}
		if err := c.checkEnv(deploymentResource, deployment.Name, want); err != nil {
			return err
		}
	}
	if len(configMaps.Items) != len(bindings.Items) {
		return fmt.Errorf("%d bindings have %d ConfigMaps: %+v", len(bindings.Items), len(configMaps.Items), configMaps.Items)
	}
	return nil
}
