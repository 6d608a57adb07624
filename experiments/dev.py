import sys, warnings, time, pickle, os; sys.path.insert(0,'../shared/scorecard'); sys.dont_write_bytecode=True
warnings.simplefilter('ignore')
import numpy as np, pandas as pd, field_tasks, tasks
DEV='king_county_area seoul_season metro_year audi_year rand_site flights_airport garments_department kernels_storage turbine_forward weather_rain_desert bank_period elec_time surf_amazon_webcam gas_classes'.split()
def iid():
    """name -> (X,y,Xtest,ytest,k): in-domain splits of dev and older data"""
    if os.path.exists('experiments/iid.pkl'): return pickle.load(open('experiments/iid.pkl','rb'))
    out={}; r=np.random.default_rng(0); R=tasks.read
    def add(name,X,y,n,k=0):
        p=r.permutation(len(y)); n=min(n,int(.6*len(y))); y=np.asarray(y)
        if k: y=pd.factorize(y,sort=True)[0]; k=y.max()+1
        out[name]=(X.iloc[p[:n]].reset_index(drop=True),y[p[:n]],X.iloc[p[n:n+3000]].reset_index(drop=True),y[p[n:n+3000]],k)
    for nm in DEV:
        t=field_tasks.catalogue().loc[nm]; s=field_tasks.split(t,0,6000); add(nm[:8],s.X_source,s.y_source,3000,s.n_classes)
        s=field_tasks.split(t,0); out['>'+nm[:8]]=(s.X_source,s.y_source,s.X_test,s.y_test,s.n_classes)
    for nm,f in tasks.ADAPTATION.items():
        a,b,y=f(); add(nm[:6],a.drop(columns=y),a[y],1000)
    h=R("beijing_air_3sites").dropna().drop(columns=["No","wd","station"])
    add('ozone1k',h.drop(columns='O3'),h.O3,1000); add('ozone3k',h.drop(columns='O3'),h.O3,3000)
    for nm,y,n,dr in (('concrete','strength',600,[]),('airfoil','sound_pressure',900,[]),('diamonds','price',3000,[]),('boston_housing','MEDV',200,[]),('tecator','fat',150,['moisture','protein','set']),('auto_mpg','mpg',100,['name'])):
        d=R(nm).drop(columns=dr); add(nm[:6],d.drop(columns=y),d[y],n)
    for nm,y,n in (('magic','class',3000),('page_blocks','class',2000),('wifi_localization','room',300),('sonar','label',120),('isolet_parts45','letter',1500),('wine_quality','quality',2000)):
        d=R(nm); add('c'+nm[:5],d.drop(columns=y),d[y],n,1)
    pickle.dump(out,open('experiments/iid.pkl','wb')); return out
def err(p,y,k): return ((p-np.eye(k)[y])**2).sum(1).mean() if k else np.mean((p.ravel()-y)**2)/y.var()
if __name__=='__main__':
    import vineshift as vs
    res={}; T=time.time()
    for nm,(X,y,E,e,k) in iid().items():
        if sys.argv[1]=='v1':
            m=(vs.VineClassifier if k else vs.VineRegressor)().fit(X,y); p=m.predict_proba(E)@np.eye(k)[m.classes_] if k else m.predict(E)
        else:
            if len(sys.argv)>2 and bool(k)!=(sys.argv[2]=='c'): continue
            from vineshift._data.domains import read_domains; from vineshift.supervised.sample import Sample; from vineshift.supervised.preprocessing import Encoder; from vineshift.supervised.learners.ensemble import fit_ensemble
            D=read_domains(X,y.astype(float)); s=Sample.of(D.source,k); f=s.folds(0)
            enc,F=Encoder.fit(D.schema,s.X).with_target_means(D.schema,s.X,s.Y[:,-1:] if k<=2 else s.Y[:,:4],s.weights,f)
            en=fit_ensemble(F,s.Y,s.weights,f,grouped=s.groups is not None,classes=k>0,seed=0); p=en.blend(en.shares)(enc(D.schema.encode(E)))
        res[nm]=err(p,e,k),k
    if sys.argv[1]=='v1': pickle.dump(res,open('experiments/iid_v1.pkl','wb')); print(time.time()-T)
    else:
        b=pickle.load(open('experiments/iid_v1.pkl','rb')); R={n:v[0]/b[n][0] for n,v in res.items()}
        if sys.argv[1]=='v': print(' '.join(f'{n}:{v:.2f}' for n,v in R.items()))
        print(' '.join(f'{np.exp(np.mean([np.log(v) for n,v in R.items() if bool(res[n][1])==c and (n[0]==">")==sh] or [0])):.3f}' for c in (0,1) for sh in (0,1)),f'{time.time()-T:.1f}s')
