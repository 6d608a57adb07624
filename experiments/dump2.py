import sys; sys.path.insert(0,'experiments')
from dump1 import *
from dataclasses import replace
from vineshift.supervised.terms import make_terms
kind=sys.argv[1]; W=pickle.load(open(f'experiments/sens_{kind}.pkl','rb')); out=[]; T=time.time()
for f in sorted(glob.glob(f'experiments/cases/{kind}*.pkl')):
    c=pickle.load(open(f,'rb')); t=target(c); src=t.source; hs=[h for g in H.HYPOTHESES for h in g(t)]; e=extra(c,t,hs)
    e['lcop']=np.log1p(e['copulas']/.05); e['ld']=np.log1p(e['distance']/.05); e['lsh']=np.log1p(e['shapes']/.05);e['lmar']=np.log1p(e['margins']/.1); e['1']=1
    lg=sum(v*e[k] for k,v in W.items()); e['logit']=lg; fn={h.name:h.function for h in hs}; w=1/(1+np.exp(-lg)) if 'sensors' in fn else 0
    anchor=lambda F:(1-w)*fn['source'](F)+(w*fn['sensors'](F) if w else 0)
    rng=np.random.default_rng(c['i']+999); field=c['i']<0; m=len(c['F'])
    ti=rng.permutation(len(c['E']))[:400 if field else 128]; E,Y=c['E'][ti],c['Y'][ti]
    aug=lambda F:np.c_[F,anchor(F)]; AT,AE=aug(t.features),aug(E); base={n:f(E) for n,f in fn.items()}
    b1=0.
    if not c['k']:
        y=src.sample.Y[:,0]; lo,up=y.min(),np.quantile(y,.75); knee=.02*(up-lo or np.ptp(y)); lev=lambda p:np.log1p(np.clip(p-lo,0,None)/knee)
        L=lev(src.ensemble.blended[:,0]); a=np.abs(src.errors[:,0]); q=np.array_split(np.argsort(L),6); b1=float(np.clip(np.polyfit([L[i].mean()+1e-9*j for j,i in enumerate(q)],[np.log(a[i].mean()+1e-12) for i in q],1)[0],0,1))
        amp=lambda A:np.exp(b1*lev(A[:,-1]))
    else: amp=lambda A:1.1-(A[:,-c['k']:]**2).sum(1)
    norm=np.sqrt((amp(AT)**2).mean())
    for n in ((10,40,160) if field else (rng.choice([3,5,10],p=[.1,.2,.7]),rng.choice([20,40],p=[.3,.7]),*([rng.choice([80,160],p=[.3,.7])] if rng.random()<.6 else []))):
        if n>m: continue
        rows=np.sort(rng.permutation(m)[:n]); y=c['target'].y[rows]; Yl=np.eye(c['k'])[y.astype(int)] if c['k'] else y[:,None]
        if np.isnan(Yl).any(): continue
        s=Sample(c['target'].X[rows],Yl,np.ones(n),rows,None); tl=replace(t,labelled=s,labelled_features=c['F'][rows]); AL=aug(c['F'][rows])
        PL={k:f(c['F'][rows]) for k,f in fn.items()}; PE=dict(base); PT={k:f(t.features[::4]) for k,f in fn.items()}
        for h in H.refitted(tl): PL[h.name]=h.held_out; PE[h.name]=h.function(E); PT[h.name]=h.function(t.features[::4])
        G={}; 
        for k,tm in make_terms(tl,AT,AL).items():
            a,b=tm.features(tm.inputs(AL)),tm.features(tm.inputs(AE)); G[k]=(np.r_[a,b]@a.T).astype('f4')
        for k,names in (('members',('linear','process','trees')),('maps',('sensors',)),('refits',('pooled','target','stacked'))):
            names=[x for x in names if x in PL]
            if c['k']: continue
            if not names: G[k]=0*G['offset']; continue
            dT=np.hstack([PT[x]-PT['source'] for x in names]); mu=dT.mean(0); sc=np.sqrt(dT.var(0).sum())+1e-9*src.noise
            a,b=((np.hstack([P[x]-P['source'] for x in names])-mu)/sc for P in (PL,PE)); G[k]=(np.r_[a,b]@a.T).astype('f4')
        out.append(dict(i=c['i'],table=c['table'],kind=c['kind'],n=int(n),k=c['k'],ev=e,G=G,PL=PL,PE=PE,YL=Yl,YE=Y,aL=amp(AL)/norm,aE=amp(AE)/norm,noise=src.noise,signal=np.sqrt(AT[:,-max(c['k'],1):].var(0).sum()),ysd=np.sqrt(src.sample.Y.var(0).sum())))
pickle.dump(out,open(f'experiments/lab_{kind}.pkl','wb')); print(len(out),time.time()-T)
