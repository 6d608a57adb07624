import sys; sys.path.insert(0,'experiments')
from dump0 import *
import glob
def target(c,lab=None):
    src=c['src']; F=c['F'][systematic_sample(len(c['F']),1024)]; p=src.features.shape[1]
    rd=EV.read_inputs(src,F[:,:p],c['rep'],False)
    return H.Target(src,F,None,F[:0],rd,H.target_scale(F))
def extra(c,t,hs):
    src=t.source; ev=t.reading.evidence; P={h.name:h.function(t.features[:300]) for h in hs}
    rel=lambda n: float(np.log1p(np.sqrt(((P[n]-P['source'])**2).sum(1).mean())/src.noise).clip(0,3)) if n in P else 0.
    e=dict(ev._asdict()); e['reliance']=rel('sensors'); e['rel_off']=rel('offsets'); e['disagree']=max(rel('linear'),rel('trees')); e['rel_shares']=rel('class shares');e['rel_cl']=rel('clusters')
    Y=src.sample.Y; e['outside']=float(np.mean((P['source']<np.quantile(Y,.005,0))|(P['source']>np.quantile(Y,.995,0)))) if not c['k'] else 0.
    e['r2']=float(np.log(np.sqrt(Y.var(0).sum())/src.noise).clip(0,3))
    sc=src.ensemble.scales[0]; num=np.arange(len(src.encoder.numeric)); p=src.features.shape[1]
    Zs=sc.task.Z[:2000].clip(-8,8); Cv=np.cov(Zs.T).reshape(p,p)+1e-3*np.eye(p); Cv+=np.eye(p)*min(.3,p/len(Zs))*np.median(np.linalg.eigvalsh(Cv)); Pm=np.linalg.inv(Cv); m0=Zs.mean(0)
    def en(Z):
        Z=Z-m0; r=(Z@Pm)[:,num]/np.diag(Pm)[num]; w=(np.diag(Pm)*np.diag(Cv))[num]-1+1e-3  # conditional residuals; how predictable
        w=w/(1+w); return np.median((r**2*np.diag(Pm)[num])@w/w.sum()/(1+(Z[:,num]**2).mean(1)))+1e-9
    e0=en(Zs); T=t.features[:300,:p]
    e['broken']=float(np.log(en(sc.inputs(T))/e0).clip(0,4)); e['broken_m']=float(np.log(en(sc.inputs(t.reading.sensors(T)))/e0).clip(0,4)) if t.reading.sensors is not None else e['broken']
    e['mended']=float(np.log(en(sc.inputs(T))/en(sc.inputs(t.reading.sensors(T)))).clip(-2,2)) if t.reading.sensors is not None else 0.
    R=c['rep']; dd=len(R.columns)-1; E_=R.evidence; ok=(R.pairs<dd).all(1)&E_.tested[dd+1:]
    e['copz']=float(np.log1p(np.mean(E_.effect[dd+1:][ok]**2/(1/E_.rows[dd+1:][ok]).sum(1))/2)) if ok.any() else 0.
    lo,hi=np.nanquantile(src.features[:,num],[.002,.998],axis=0); e['beyond']=float(np.sqrt(np.nanmean((T[:,num]<lo)|(T[:,num]>hi),0).max()))
    sp=np.log((np.nanstd(T[:,num],0)+1e-9)/(np.nanstd(src.features[:,num],0)+1e-9)).clip(-3,3); e['gain']=float(abs(np.nanmean(sp)))
    if c['k']:
        Z=src.ensemble.scales[-1].task.Z; Zt=src.ensemble.scales[-1].inputs(t.features[:,:Z.shape[1]]).clip(-8,8); imp=np.sqrt(src.ensemble.basis.kernel.inverse_lengths)
        M=(Y.T@Z)/(Y.sum(0)[:,None]+1e-9); dl=(Zt.mean(0)-Z.mean(0))*imp; sh=P['class shares'].mean(0); res=dl-((sh@M)-Z.mean(0))*imp
        fl=(imp**2).sum()*(1/len(Z)+1/len(Zt))
        e['class_shares']=float(np.log((dl@dl+fl)/(res@res+fl)).clip(-2,2))
        conf=lambda p:(p**2).sum(1).mean(); base=conf(src.ensemble.blended)
        e['conf']=float(np.log((1.01-conf(P['source']))/(1.01-base)))
    return e
if __name__=='__main__':
    out=[]
    for f in sorted(glob.glob(f'experiments/cases/{sys.argv[1]}*.pkl')):
        c=pickle.load(open(f,'rb')); t=target(c); hs=[h for g in H.HYPOTHESES for h in g(t)]
        out.append(dict(i=c['i'],table=c['table'],kind=c['kind'],ev=extra(c,t,hs),P={h.name:h.function(c['E']) for h in hs},Y=c['Y'],mean=c['src'].sample.Y.mean(0)))
    pickle.dump(out,open(f'experiments/zero_{sys.argv[1]}.pkl','wb'))
